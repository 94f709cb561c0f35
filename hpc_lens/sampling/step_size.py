"""Warm-up steps, which try a range of step sizes, and the sizes that their trials favour."""

import numpy as np

from hpc_lens.arrays import Bools, Floats
from hpc_lens.sampling.protocol import Shared
from hpc_lens.sampling.target import Target
from hpc_lens.sampling.tempering import JITTER, Ladder
from hpc_lens.sampling.warp import Warp, Warped


def try_steps(target: Shared[Target], warp: Warp, task: tuple) -> tuple:
    """Run one ladder. Returns the fields of a `Trail` and each point's component; the trials; and
    what the ladder `saved`.

    Each trial is a component, the jitter of its step size, the squared jump per gradient, and the
    acceptance if the trajectory never had to turn back.
    """
    rng, guide, positions, fresh, steps = task
    ladder, rows = Ladder(Warped(target, warp), guide, positions, fresh), []
    for number in steps:
        component, jitter, leaps, step, start, path = ladder.step(number, rng)
        normal = path.normals[rng.integers(len(path.normals))] if path.normals else 0 * start.u
        ease = path.acceptance * (path.time > leaps * step)
        trial, top = (component, jitter, path.acceptance / leaps, ease), ladder.rungs[-1]
        met = normal, len(path.normals), path.time
        rows.append((*top.point, *met, top.shares.argmax(), trial, path.end.u - start.u))
    *trail, trials, jumps = map(np.array, zip(*rows, strict=True))
    for component, factor in enumerate(guide.tuning.factor):
        own = trials[:, 0] == component
        trials[own, 2] *= (np.linalg.solve(factor, jumps[own].T) ** 2).sum(axis=0)
    return trail, trials, *ladder.saved()


def better_step(step: float, trials: Floats, own: Bools, earlier: float) -> float:
    """Climb the squared jump per gradient, given some (steps, chains) trials, which of them are a
    component's `own`, and how many times as many came `earlier`. A chain that is stuck counts as
    much as one that runs free.

    An acceptance rate would not serve: walls and jumps in the density lower it at any step size.
    """
    _, jitter, score, ease = np.moveaxis(trials, 2, 0)
    own = own & (jitter >= -1)
    if (count := own.sum()) < 3:
        return step
    if ease[own].mean() > 0.9:
        return min(step * JITTER, 1.5)
    if not score[own].any():
        return step / 4
    usual = ((score * own).sum(axis=0) + score[own].mean()) / (own.sum(axis=0) + 1)
    jitter, score = jitter[own], (score / usual)[own]
    slope = (np.average(jitter, weights=score) - jitter.mean()) / (jitter.var() + 1e-9)
    gain = 2.5 * count / (count * (1 + earlier) + 50)
    return min(step * JITTER ** np.clip(gain * slope, -1.5, 1.5), 1.5)
