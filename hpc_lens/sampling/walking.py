"""What a worker does for the walkers after warm-up."""

from math import log

import numpy as np

from hpc_lens.arrays import Bools, Floats
from hpc_lens.sampling.hamiltonian import Tuning, point_at, transition
from hpc_lens.sampling.protocol import Shared, stream
from hpc_lens.sampling.target import Target
from hpc_lens.sampling.warmup import SAMPLING


def score(shared: Shared[Target], u: Floats) -> tuple[float, Floats]:
    """emcee's log-probability function, with its blob."""
    target = shared.get()
    return (target.exact or target.log_density)(u), target.describe(u)


def score_one_turn(shared: Shared[Target], centre: Floats, u: Floats) -> tuple[float, Floats]:
    """`score`, within half a turn of a centre. Over endless turns an ensemble would fly apart."""
    if np.any(np.abs(u - centre)[shared.get().circular] > np.pi):
        return -np.inf, shared.get().describe(u)
    return score(shared, u)


def disperse(shared: Shared[Target], tuning: Shared[Tuning], task: tuple) -> Floats:
    rng, u, count = task
    point = point_at(shared.get(), u)
    for _ in range(count):
        point, _ = transition(shared.get(), tuning.get(), point, rng)
    return point.u


def walk(
    shared: Shared[Target], tuning: Shared[Tuning], repeats: int, task: tuple
) -> tuple[Floats, Floats, Floats, Bools]:
    """Consecutive steps of one walker: its positions, log densities, blobs and acceptances.

    A step is `repeats` transitions. They are reversible, so their end is a valid proposal for a
    target's `exact` density, accepted by the change in its ratio to the one that they sampled.
    """
    seed, walker, steps, u, log_density, blob = task
    target, rows = shared.get(), []
    calls, point = target.calls, point_at(target, u)
    target.calls = calls  # or the count would depend on how the steps are divided into tasks
    for step in steps:
        rng, end, moved = stream(seed, SAMPLING, step, walker), point, False
        for _ in range(repeats):
            end, accepted = transition(target, tuning.get(), end, rng)
            moved |= accepted
        proposed = end.log_density
        if moved and target.exact:
            proposed = target.exact(end.u)
            odds = (proposed - end.log_density) - (log_density - point.log_density)
            moved = log(1 - rng.random()) < odds
        if moved:
            point, log_density, blob = end, proposed, target.describe(end.u)
        rows.append((point.u, log_density, blob, moved))
    return tuple(map(np.array, zip(*rows, strict=True)))  # type: ignore[return-value]
