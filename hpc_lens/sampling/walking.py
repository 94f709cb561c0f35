"""What a worker does for the walkers after warm-up."""

from math import log

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.sampling.hamiltonian import point_at
from hpc_lens.sampling.protocol import Shared, stream
from hpc_lens.sampling.search import SAMPLING
from hpc_lens.sampling.target import Density
from hpc_lens.sampling.tempering import Guide, Ladder


def score(shared: Shared[Density], u: Floats) -> tuple[float, Floats]:
    """emcee's log-probability function, with its blob."""
    target = shared.get()
    return (target.exact or target.log_density)(u), target.describe(u)


def score_one_turn(shared: Shared[Density], centre: Floats, u: Floats) -> tuple[float, Floats]:
    """`score`, within half a turn of a centre. Over endless turns an ensemble would fly apart."""
    if np.any(np.abs(u - centre)[shared.get().circular] > np.pi):
        return -np.inf, shared.get().describe(u)
    return score(shared, u)


def disperse(shared: Shared[Density], guide: Shared[Guide], task: tuple) -> tuple:
    """Steps that the chain does not keep. Returns what the ladder `saved`."""
    rng, positions, fresh, steps = task
    ladder = Ladder(shared.get(), guide.get(), positions, fresh)
    for number in steps:
        ladder.step(number, rng)
    return ladder.saved()


def walk(
    shared: Shared[Density], guide: Shared[Guide], seed: int, steps: range, task: tuple
) -> tuple:
    """Consecutive steps of one walker: its positions, log densities and blobs; and
    then what `disperse` returns.

    A costly `exact` density is one more rung, which moves only by swapping with the ladder's top.
    The ladder takes several steps for each such swap.
    """
    walker, repeats, u, log_density, blob, positions, fresh = task
    target, rows = shared.get(), []
    ladder = Ladder(target, guide.get(), positions, fresh)
    for step in steps:
        rng = stream(seed, SAMPLING, step, walker)
        for number in range(step * repeats, (step + 1) * repeats):
            ladder.step(number, rng)
        top = ladder.rungs[-1].point
        moved, proposed = bool((top.u != u).any()), top.log_density
        if moved and target.exact:
            here, proposed = point_at(target, u), target.exact(top.u)
            odds = (proposed - top.log_density) - (log_density - here.log_density)
            if moved := log(1 - rng.random()) < odds:
                ladder.rungs[-1] = ladder.replica(here, False)
        if moved:
            u, log_density, blob = top.u, proposed, target.describe(top.u)
        rows.append((u, log_density, blob))
    return tuple(map(np.array, zip(*rows, strict=True))), ladder.saved()
