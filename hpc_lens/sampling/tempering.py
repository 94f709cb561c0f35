"""Non-reversible parallel tempering (Syed et al. 2022) from a fitted reference (Surjanovic et al.
2022).

Each walker owns a ladder of replicas, which sample target^beta reference^(1 - beta). The lowest is
drawn afresh at every sweep, and swaps carry such draws up to the target. So a walker reaches every
mode that the reference covers, as often as that mode's mass warrants, however poor the fit is.
"""

from math import exp, inf, log, sqrt
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.sampling.components import FEW
from hpc_lens.sampling.hamiltonian import Dynamics, Point, Trajectory, point_at, trajectory
from hpc_lens.sampling.protocol import State
from hpc_lens.sampling.reference import Reference, Tuning
from hpc_lens.sampling.target import Density

MOST_LEAPS, MOST_RUNGS = 300, 16
FEW_LEAPS = 5  # enough to change a replica's log ratio
JITTER = 1.6  # step sizes are within this factor of the tuned one
BLEND = 10.0  # the temperature of the responsibilities that choose a trajectory's metric
SLUGGISH = 30  # steps of memory, at which sweeps would cost as much as the target's trajectories
LEAST_EFFORT, LONGEST_PERIOD = 0.25, 6
COMPONENT, RESTARTED, TRIES, DRAWN, RATIOS = range(5)
"""The columns of a sweep's record: the target's likeliest component; whether its replica has come
from the reference; how many draws were tried, and whether one was inside the walls; and from there
on, each rung's ln(target / reference)."""


class Guide(NamedTuple):
    tuning: Tuning
    betas: Floats
    """Rising from 0 to 1, or else 1 alone."""
    period: Ints
    """The steps from one sweep of the ladder to the next."""

    @classmethod
    def of(cls, state: State) -> Guide:
        return cls(Tuning(*map(state.__getitem__, Tuning._fields)), state["betas"], state["period"])

    def leaps(self) -> float:
        """Of a typical trajectory of the target."""
        lengths = np.minimum(1 + self.tuning.duration / self.tuning.step, MOST_LEAPS)
        return float(np.average(lengths, weights=self.tuning.weight))

    def inner_leaps(self) -> float:
        """Likewise of a lower rung."""
        return min(self.leaps() / FEW_LEAPS, FEW_LEAPS)

    def sweep_cost(self) -> float:
        """Roughly, in gradients."""
        return max(2 * len(self.betas) - 4, 0) * (1 + self.inner_leaps()) + 1.5

    def cost(self) -> float:
        """Likewise, of a step."""
        return self.leaps() + self.sweep_cost() / int(self.period) * (len(self.betas) > 1)


class Replica(NamedTuple):
    point: Point
    ratio: float
    """ln(target / reference)."""
    shares: Floats
    """ln p(component | u)."""
    fresh: bool
    """Whether it has been drawn from the reference since it was last at the target."""


class Move(NamedTuple):
    """What the warm-up learns from a trajectory."""

    component: int
    jitter: float
    leaps: int
    step: float
    start: Point
    path: Trajectory


def _blended(shares: Floats) -> Floats:
    """Neighbouring components lend each other their metrics, or their border would be a wall."""
    weights = shares / BLEND
    return np.asarray(weights - np.logaddexp.reduce(weights))


class Ladder:
    def __init__(self, field: Density, guide: Guide, positions: Floats, fresh: Bools) -> None:
        self.field, self.tuning, self.betas = field, guide.tuning, guide.betas.tolist()
        self.reference = Reference(guide.tuning, field.circular)
        calls = field.calls
        self.rungs = [
            self.replica(point_at(field, u), bool(f)) for u, f in zip(positions, fresh, strict=True)
        ]
        field.calls = calls  # or the count would depend on how the steps are divided into tasks
        self._records: list[list[float]] = []
        self._tries = round(4 * guide.leaps()) + 4
        self._inner_leaps = guide.inner_leaps()
        self._period = int(guide.period)
        self._free_step = len(field.circular) ** -0.25  # on the reference alone

    def replica(self, point: Point, fresh: bool) -> Replica:
        log_reference, shares = self.reference.at(point.u)
        return Replica(point, point.log_density - log_reference, shares, fresh)

    def saved(self) -> tuple[Floats, Floats, Bools]:
        """The records of its sweeps, and what it needs to go on."""
        positions, fresh = zip(*((r.point.u, r.fresh) for r in self.rungs), strict=True)
        records = np.array(self._records, dtype=float).reshape(-1, RATIOS + len(positions))
        return records, np.array(positions), np.array(fresh)

    def step(self, number: int, rng: np.random.Generator) -> Move:
        """A trajectory of the target's replica, after a sweep if one is due."""
        if len(self.rungs) > 1 and number % self._period == 0:
            self._sweep(rng)
        return self._explore(len(self.rungs) - 1, rng)

    def _sweep(self, rng: np.random.Generator) -> None:
        """Swap the even pairs and then the odd, with HMC in between."""
        rungs, last, drawn = self.rungs, len(self.rungs) - 1, self._renew(rng)
        for parity in (0, 1):
            for rung in range(1, last):
                self._explore(rung, rng)
            if parity == 0:
                ratios = [replica.ratio for replica in rungs]
            for low in range(parity, last, 2):
                gap, (a, b) = self.betas[low + 1] - self.betas[low], rungs[low : low + 2]
                if log(1 - rng.random()) < gap * (a.ratio - b.ratio):
                    rungs[low : low + 2] = b, a
        top = rungs[last]
        self._records.append([int(top.shares.argmax()), top.fresh, *drawn, *ratios])
        rungs[last] = top._replace(fresh=False)

    def _renew(self, rng: np.random.Generator) -> tuple[int, bool]:
        """Draw the lowest replica afresh, or move it if no draw falls inside the walls."""
        for tries in range(1, self._tries + 1):
            u = self.reference.draw(rng)
            if u is not None and self.field.log_density(u) > -inf:
                self.rungs[0] = self.replica(point_at(self.field, u), True)
                return tries, True
        self._explore(0, rng)
        return self._tries, False

    def _explore(self, rung: int, rng: np.random.Generator) -> Move:
        """One trajectory, under the metric of a component that is drawn for it."""
        tuning, beta, start, k = self.tuning, self.betas[rung], self.rungs[rung], 0
        if several := len(start.shares) > 1:
            before = _blended(start.shares)
            k = int((before + rng.gumbel(size=len(before))).argmax())
        # The stiffness is linear in beta.
        tuned = float(tuning.step[k])
        tuned /= sqrt(beta + (1 - beta) * min(tuned / self._free_step, 1) ** 2)
        length, jitter = float(tuning.duration[k]) / tuned, 2 * rng.random() - 1
        if 0 < beta < 1:
            length = min(length, self._inner_leaps)
        length /= JITTER**jitter
        # The more steps a shape calls for, the more stiff corners it has to get in and out of.
        if rng.random() < min(tuning.duration[k] / tuned / 50, 0.25):
            jitter, length = -1 - rng.exponential(2.0), length / 2
        step, leaps = tuned * JITTER**jitter, 1 + int(length * (0.6 + 0.8 * rng.random()))
        leaps, strongest = min(leaps, MOST_LEAPS), tuning.strongest[k] * max(1, 0.7 * tuned / step)
        dynamics = Dynamics(self.reference.parts, beta, tuning.factor[k], float(strongest), step)
        path = trajectory(self.field, dynamics, leaps, start.point, rng)
        if path.end is not start.point and (chance := rng.random()) < path.acceptance:
            end = self.replica(path.end, start.fresh)
            if not several or chance < path.acceptance * exp(_blended(end.shares)[k] - before[k]):
                self.rungs[rung] = end
        return Move(k, jitter, leaps, step, start.point, path)


def rejections(betas: Floats, ratios: Floats) -> Floats:
    """The rate for each pair of neighbours, from rows of every rung's log ratio."""
    odds = np.diff(betas) * -np.diff(ratios.reshape(-1, len(betas)))
    return np.asarray(1 - np.exp(np.minimum(odds, 0)).mean(axis=0))


def schedule(betas: Floats, ratios: Floats) -> Floats:
    """Betas whose swaps are all rejected about half the time, which is the cheapest."""
    barrier = np.append(0, np.cumsum(rejections(betas, ratios) + 1e-3))
    rungs = min(round(2 * barrier[-1] + 0.3) + 1, MOST_RUNGS)
    levels = np.linspace(0, barrier[-1], max(rungs, 2))
    # They may span many decades, so they are interpolated in the logarithm.
    least = betas[1] / 3
    spaced = np.exp(np.interp(levels, barrier, np.log(betas + least))) - least
    return np.concatenate([[0.0], spaced[1:-1], [1.0]])


def sweep_period(guide: Guide, memory: float) -> int:
    """Where HMC alone mixes well, sweeps serve little but the evidence. And in many dimensions what
    mixes slowest is a tail that the reference lacks, which only HMC can leave."""
    count, size = guide.tuning.centre.shape
    most = 1 if size <= FEW else 2 * LEAST_EFFORT
    effort = np.clip(memory / SLUGGISH + count - 1, LEAST_EFFORT, most)
    return int(np.clip(round(guide.sweep_cost() / guide.leaps() / effort), 1, LONGEST_PERIOD))
