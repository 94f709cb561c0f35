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
from hpc_lens.sampling.hamiltonian import Tuning, point_at, trajectory
from hpc_lens.sampling.metric import Sums, reshape
from hpc_lens.sampling.protocol import Pool, Shared, State, stream
from hpc_lens.sampling.target import Target, offset

SEARCH, WINDOWS, DISPERSAL, SAMPLING = range(4)  # the phases, and the keys of their random streams

JITTER = 1.6  # trial step sizes are within this factor of the present one
LEAPS_PER_PIECE = 1500
MOST_WINDOWS, LEAPS_PER_CHAIN = 9, 25_000  # past either, the warm-up ends even if it mixes badly
MOST_MODES = 8
NEGLIGIBLE = 10.0  # a mode whose ln(mass) seems this far below another's is dropped


class NoStartError(Exception):
    """No start of the search ended inside the walls."""


class Stint(NamedTuple):
    """What one chain did in one piece."""

    positions: Floats
    forces: Floats
    log_density: Floats
    trials: Floats
    """For each trajectory, the jitter of its step size, its squared jump per gradient, and its
    acceptance if it never had to turn back."""
    normals: Floats
    time: float


def _explore(target: Shared[Target], task: tuple) -> tuple[Floats, float]:
    return search.explore(target.get(), *task)


def _adapt(target: Shared[Target], task: tuple) -> Stint:
    """Run one chain in one mode, and try a range of step sizes on the way."""
    rng, tuning, u, count = task
    point, points, trials = point_at(target.get(), u), [], []
    normals, time = list[Floats](), 0.0
    whiten = np.linalg.inv(tuning.factor[0])
    for _ in range(count):
        jitter = rng.uniform(-1, 1)
        step = tuning.step[0] * JITTER**jitter
        path = trajectory(target.get(), tuning, 0, step, point, rng)
        jump = whiten @ (path.end.u - point.u)
        ease = path.acceptance * (path.time > path.leaps * step)
        trials.append((jitter, path.acceptance * (jump @ jump) / path.leaps, ease))
        point = path.end if rng.random() < path.acceptance else point
        points.append(point)
        normals, time = normals + path.normals, time + path.time
    positions, log_density, forces = map(np.array, zip(*points, strict=True))
    return Stint(
        positions, forces, log_density, np.array(trials), np.reshape(normals, (-1, len(u))), time
    )


def _better_step(step: float, trials: Floats, gain: float) -> float:
    """Climb the squared jump per gradient.

    An acceptance rate would not serve: walls and jumps in the density lower it at any step size.
    """
    jitter, score, ease = trials.T
    if ease.mean() > 0.9:
        return min(step * JITTER, 1.5)
    if not score.any():
        return step / 4
    slope = (np.average(jitter, weights=score) - jitter.mean()) / (jitter.var() + 1e-9)
    return min(step * JITTER ** np.clip(gain * slope, -1.5, 1.5), 1.5)


class WarmUp:
    """`state` is all that it knows, so it can go on from any saved copy."""

    def __init__(self, target: Shared[Target], seed: int, chains: int, state: State) -> None:
        self.shared, self.target, self.seed, self.least_chains = target, target.get(), seed, chains
        self.size = len(self.target.circular)
        self.state = state
        if "phase" not in state:
            state.update(phase=np.array(SEARCH), ends=np.empty((0, self.size)), found=np.empty(0))

    @property
    def phase(self) -> int:
        return int(self.state["phase"])

    @property
    def chains(self) -> int:
        return len(self.state["mode"])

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
        results = pool.map(partial(_explore, self.shared), tasks)
        ends = np.vstack([state["ends"], *(end for end, _ in results)])
        found = np.append(state["found"], [value for _, value in results])
        settled = search.is_settled(ends, found, self.target.circular)
        if settled and found.max() == -np.inf:
            raise NoStartError(ends)
        state.update(ends=ends, found=found)
        if settled:
            centres, factors = search.distinct_modes(self.target, ends, found, MOST_MODES + 1)
            state["more_modes"] = np.array(len(centres) > MOST_MODES)
            centres, factors = centres[:MOST_MODES], factors[:MOST_MODES]
            mode = np.arange(max(self.least_chains, 2 * len(centres))) % len(centres)
            state.update(
                phase=np.array(WINDOWS), walker=centres[mode], mode=mode, leaps=np.array(0)
            )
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
        length = max(ceil((100 + self.size) * 1.7**window / self.chains), 10)
        leaps = tuning.leaps()
        count = min(length - done, ceil(LEAPS_PER_PIECE / leaps), ceil(length / 4))
        tasks = [
            (stream(self.seed, WINDOWS, window, done, chain), _only(tuning, [mode]), u, count)
            for chain, (mode, u) in enumerate(zip(modes, state["walker"], strict=True))
        ]
        stints = pool.map(partial(_adapt, self.shared), tasks)

        sums = Sums(*(state[name] for name in Sums._fields))
        for mode, factor in enumerate(tuning.factor):
            chains = np.flatnonzero(modes == mode)
            positions, forces, _, trials, normals, time = zip(
                *(stints[c] for c in chains), strict=True
            )
            away = offset(np.vstack(positions), tuning.centre[mode], self.target.circular)
            away = np.linalg.solve(factor, away.T).T
            sums.add(mode, away, np.vstack(forces) @ factor, np.vstack(normals), sum(time))
            state["chain_position"][chains] += away.reshape(len(chains), count, -1).sum(axis=1)
            gain = 2.5 * count / (done + count + 50 / len(chains))
            tuning.step[mode] = _better_step(tuning.step[mode], np.vstack(trials), gain)
        state["leaps"] = np.array(state["leaps"] + int(count * leaps))
        state["chain_log_density"] += [stint.log_density.sum() for stint in stints]
        state.update(
            walker=np.array([s.positions[-1] for s in stints]), done=np.array(done + count)
        )
        if done + count == length:
            self._close_window(window, length, sums)

    def _close_window(self, window: int, length: int, sums: Sums) -> None:
        state, tuning = self.state, self.tuning
        level, shapes, mass, memories = state["chain_log_density"] / length, [], [], []
        for mode, (centre, _, factor, step, _) in enumerate(zip(*tuning, strict=True)):
            chains = state["mode"] == mode
            mean, covariance, change = reshape(sums, mode)
            spread = np.linalg.cholesky(factor @ covariance @ factor.T)
            # A chain's mean has memory / length of the variance, for autocorrelation time memory.
            between = np.var(state["chain_position"][chains] / length @ factor.T, axis=0, ddof=1)
            memory = max(1.0, length * np.quantile(between / (spread**2).sum(axis=1), 0.95))
            # A quarter of the longest oscillation, and more where the chains still diffuse.
            longest = np.linalg.norm(np.linalg.solve(change, np.linalg.cholesky(covariance)), 2)
            duration = longest * np.clip(memory**0.2, 1.3, 2.0)
            shapes.append((centre + factor @ mean, spread, factor @ change, step, duration))
            mass.append(np.median(level[chains]) + np.linalg.slogdet(factor @ change)[1])
            memories.append(memory)
        tuning = Tuning(*map(np.array, zip(*shapes, strict=True)))
        tuning = self._regroup(tuning, np.array(mass), level, drop=window >= 2)
        state["memory"] = np.array(max(memories))
        mixed = length > 12 * state["memory"]
        if (
            window + 1 == MOST_WINDOWS
            or (window >= 2 and mixed)
            or (window >= 4 and state["leaps"] > LEAPS_PER_CHAIN)
        ):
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
