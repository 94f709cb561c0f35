"""From the prior to tuned chains in the posterior, in short pieces that can each be saved.

The search comes first. Then chains run in each good mode, in windows of growing length, and each
window sets the next one's metric. Modes that prove to be one are merged, and those without mass are
dropped. Nothing adapts after the warm-up.
"""

from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.sampling import search
from hpc_lens.sampling.hamiltonian import MOST_LEAPS, Tuning, point_at, trajectory
from hpc_lens.sampling.metric import Sums, reshape
from hpc_lens.sampling.protocol import Pool, Shared, State, stream
from hpc_lens.sampling.target import Target, offset

SEARCH, WINDOWS, DISPERSAL, SAMPLING = range(4)  # the phases, and the keys of their random streams

ACCURACY = 0.8  # the acceptance rate that the step size aims for
LEAPS_PER_PIECE = 1500
MOST_WINDOWS = 7
MOST_MODES = 4
NEGLIGIBLE = 10.0  # a mode whose ln(mass) seems this far below another's is dropped


class NoStartError(Exception):
    """No start of the search ended inside the walls."""


class Stint(NamedTuple):
    """What one chain did in one piece."""

    positions: Floats
    forces: Floats
    log_density: Floats
    step: float


def _explore(target: Shared[Target], task: tuple) -> tuple[Floats, float]:
    return search.explore(target.get(), *task)


def _adapt(target: Shared[Target], task: tuple) -> Stint:
    """Run one chain in one mode, while its step size follows its accuracy."""
    rng, tuning, u, count, done = task
    point, rows, log_steps = point_at(target.get(), u), [], []
    for index in range(count):
        point, _, accuracy, _ = trajectory(target.get(), tuning, 0, point, rng)
        step = tuning.step * np.exp((accuracy - ACCURACY) * 2 / np.sqrt(4 + 2 * (done + index)))
        tuning = tuning._replace(step=np.clip(step, 1e-4, 1.5))
        rows.append(point)
        log_steps.append(np.log(tuning.step[0]))
    positions, log_density, forces = map(np.array, zip(*rows, strict=True))
    return Stint(positions, forces, log_density, float(np.exp(np.mean(log_steps[count // 2 :]))))


class WarmUp:
    """`state` is all that it knows, so it can go on from any saved copy."""

    def __init__(self, target: Shared[Target], seed: int, chains: int, state: State) -> None:
        self.shared, self.target, self.seed, self.chains = target, target.get(), seed, chains
        self.size = len(self.target.circular)
        self.state = state
        if "phase" not in state:
            state.update(phase=np.array(SEARCH), ends=np.empty((0, self.size)), found=np.empty(0))

    @property
    def phase(self) -> int:
        return int(self.state["phase"])

    @property
    def tuning(self) -> Tuning:
        return Tuning(*(self.state[name] for name in Tuning._fields))

    def describe(self) -> str:
        if self.phase == SEARCH:
            return f"searching, {len(self.state['found'])} starts"
        return f"warm-up, window {int(self.state['window']) + 1}"

    def advance(self, pool: Pool) -> None:
        if self.phase == SEARCH:
            self._search(pool)
        else:
            self._run_piece(pool)

    def _search(self, pool: Pool) -> None:
        state, first = self.state, len(self.state["found"])
        tasks = []
        for start in range(first, first + search.STARTS):
            rng = stream(self.seed, SEARCH, start)
            parent = search.choose_parent(state["found"], rng)
            tasks.append((rng, None if parent is None else state["ends"][parent]))
        ends, found = zip(*pool.map(partial(_explore, self.shared), tasks), strict=True)
        ends, found = np.vstack([state["ends"], *ends]), np.append(state["found"], found)
        settled = search.is_settled(found)
        if settled and found.max() == -np.inf:
            raise NoStartError(ends)
        state.update(ends=ends, found=found)
        if settled:
            centres, factors = search.distinct_modes(self.target, ends, found, MOST_MODES)
            mode = np.arange(self.chains) % len(centres)
            state.update(phase=np.array(WINDOWS), walker=centres[mode], mode=mode)
            step = np.full(len(centres), 0.5 * self.size**-0.25)
            self._open_window(0, Tuning(centres, factors, factors, step, np.full_like(step, 1.5)))

    def _open_window(self, window: int, tuning: Tuning) -> None:
        self.state.update(
            tuning._asdict() | Sums.zeros(len(tuning.step), self.size)._asdict(),
            window=np.array(window),
            done=np.array(0),
            chain_position=np.zeros((self.chains, self.size)),
            chain_log_density=np.zeros(self.chains),
        )

    def _run_piece(self, pool: Pool) -> None:
        state, tuning = self.state, self.tuning
        window, done, modes = int(state["window"]), int(state["done"]), state["mode"]
        length = max(ceil((80 + self.size) * 1.7**window / self.chains), 10)
        leaps = np.minimum(1 + tuning.duration / tuning.step, MOST_LEAPS).max()
        count = min(length - done, ceil(LEAPS_PER_PIECE / leaps))
        tasks = [
            (stream(self.seed, WINDOWS, window, done, chain), _only(tuning, [mode]), u, count, done)
            for chain, (mode, u) in enumerate(zip(modes, state["walker"], strict=True))
        ]
        stints = pool.map(partial(_adapt, self.shared), tasks)

        sums = Sums(*(state[name] for name in Sums._fields))
        steps = np.array([stint.step for stint in stints])
        for mode, factor in enumerate(tuning.factor):
            chains = np.flatnonzero(modes == mode)
            away = np.vstack([stints[chain].positions for chain in chains])
            away = np.linalg.solve(
                factor, offset(away, tuning.centre[mode], self.target.circular).T
            ).T
            sums.add(mode, away, np.vstack([stints[chain].forces for chain in chains]) @ factor)
            state["chain_position"][chains] += away.reshape(len(chains), count, -1).sum(axis=1)
            tuning.step[mode] = np.median(steps[chains])
        state["chain_log_density"] += [stint.log_density.sum() for stint in stints]
        state.update(
            walker=np.array([s.positions[-1] for s in stints]), done=np.array(done + count)
        )
        if done + count == length:
            self._close_window(window, length, sums)

    def _close_window(self, window: int, length: int, sums: Sums) -> None:
        state, tuning = self.state, self.tuning
        level, shapes, mass, memory = state["chain_log_density"] / length, [], [], 1.0
        for mode, (centre, _, factor, step, _) in enumerate(zip(*tuning, strict=True)):
            chains = state["mode"] == mode
            mean, covariance, change = reshape(sums, mode)
            reach = np.linalg.norm(np.linalg.solve(change, np.linalg.cholesky(covariance)), 2)
            spread = np.linalg.cholesky(factor @ covariance @ factor.T)
            shapes.append((centre + factor @ mean, spread, factor @ change, step, REACH(reach)))
            mass.append(np.median(level[chains]) + np.linalg.slogdet(factor @ change)[1])
            # Chain means scatter by memory / length of the variance, for autocorrelation time memory.
            between = np.var(state["chain_position"][chains] / length @ factor.T, axis=0, ddof=1)
            ratios = between / (spread**2).sum(axis=1)
            memory = max(memory, length * np.quantile(ratios, 0.9))
            if DEBUG:
                print(
                    "window",
                    window,
                    "mode",
                    mode,
                    "len",
                    length,
                    "step %.3f reach %.1f mem %.1f mass %.1f"
                    % (step, reach, length * np.quantile(ratios, 0.9), mass[-1]),
                    level[chains].round(0),
                    flush=True,
                )
        tuning = Tuning(*map(np.array, zip(*shapes, strict=True)))
        tuning = self._regroup(tuning, np.array(mass), level, drop=window >= 2)
        state["memory"] = np.array(memory)
        if window + 1 == MOST_WINDOWS or (window >= 3 and length > 12 * memory):
            state.update(tuning._asdict(), phase=np.array(DISPERSAL))
            for name in Sums._fields:
                del state[name]
        else:
            self._open_window(window + 1, tuning)

    def _regroup(self, tuning: Tuning, mass: Floats, level: Floats, drop: bool) -> Tuning:
        """Merge and drop modes, and restart their chains and any stragglers beside good ones."""
        modes, kept = self.state["mode"], list[int]()
        fate = np.full(len(mass), -1)
        for mode in np.argsort(-mass):
            near = [k for k, other in enumerate(kept) if self._overlap(tuning, mode, other)]
            highest = level[modes == mode].max() == level.max()
            if near:
                fate[mode] = near[0]
            elif not drop or highest or mass[mode] > mass.max() - NEGLIGIBLE:
                fate[mode] = len(kept)
                kept.append(mode)
        modes = fate[modes]
        # A chain's mean log density scatters by at most sqrt(size / 2) within one mode.
        good = modes >= 0
        for mode in range(len(kept)):
            floor = np.median(level[modes == mode]) - 5 - 2 * np.sqrt(self.size / 2)
            good &= (modes != mode) | (level > floor)
        source = np.arange(self.chains)
        source[~good] = np.resize(np.flatnonzero(good), (~good).sum())
        for mode in range(len(kept)):  # the scatter between chains needs two of them
            if (modes[source] == mode).sum() == 1:
                fullest = np.argmax(np.bincount(modes[source]))
                source[np.argmax(modes[source] == fullest)] = source[modes[source] == mode][0]
        self.state.update(mode=modes[source], walker=self.state["walker"][source])
        return _only(tuning, kept)

    def _overlap(self, tuning: Tuning, a: int, b: int) -> bool:
        apart = offset(tuning.centre[a], tuning.centre[b], self.target.circular)
        both = tuning.spread[a] @ tuning.spread[a].T + tuning.spread[b] @ tuning.spread[b].T
        return bool(apart @ np.linalg.solve(both, apart) < 9)


def _only(tuning: Tuning, modes: list[int]) -> Tuning:
    return Tuning(*(field[modes] for field in tuning))


DEBUG = False
REACH = lambda r: 1.3 * r
