"""A warm-up chain that tries step sizes as it goes, and the step size that its trials favour."""

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.sampling.bias import Bias, Biased
from hpc_lens.sampling.hamiltonian import point_at, trajectory
from hpc_lens.sampling.metric import Trail
from hpc_lens.sampling.protocol import Shared
from hpc_lens.sampling.target import Target
from hpc_lens.sampling.warp import Warp, Warped

JITTER = 1.6  # trial step sizes are within this factor of the present one


def try_steps(target: Shared[Target], warp: Warp, bias: Bias, task: tuple) -> tuple[Trail, Floats]:
    """Run one chain in one mode, and try a range of step sizes on the way.

    Each trial is the jitter of a step size, the squared jump per gradient, and the acceptance if
    the trajectory never had to turn back.
    """
    (rng, tuning, y, count), field = task, Biased(Warped(target, warp), bias)
    point, rows, trials, whiten = point_at(field, y), [], [], np.linalg.inv(tuning.factor[0])
    for _ in range(count):
        jitter = rng.uniform(-1, 1)
        step = tuning.step[0] * JITTER**jitter
        path = trajectory(field, tuning, 0, step, point, rng)
        jump = whiten @ (path.end.u - point.u)
        ease = path.acceptance * (path.time > path.leaps * step)
        trials.append((jitter, path.acceptance * (jump @ jump) / path.leaps, ease))
        point = path.end if rng.random() < path.acceptance else point
        normal = path.normals[rng.integers(len(path.normals))] @ whiten if path.normals else 0 * y
        rows.append((*point, normal, len(path.normals), path.time))
    return Trail(*map(np.array, zip(*rows, strict=True))), np.array(trials)


def better_step(step: float, trials: Floats, gain: float) -> float:
    """Climb the squared jump per gradient, given each chain's trials. A chain that is stuck counts
    as much as one that runs free.

    An acceptance rate would not serve: walls and jumps in the density lower it at any step size.
    """
    jitter, score, ease = trials.T
    score = score / (score.mean(axis=0) + 1e-300)
    if ease.mean() > 0.9:
        return min(step * JITTER, 1.5)
    if not score.any():
        return step / 4
    slope = (np.average(jitter, weights=score) - jitter.mean()) / (jitter.var() + 1e-9)
    return min(step * JITTER ** np.clip(gain * slope, -1.5, 1.5), 1.5)
