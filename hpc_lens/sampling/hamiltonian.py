"""Hamiltonian transitions, with a metric for each mode and jumps between modes.

With several modes the chain runs on (u, mode), where the mode given u follows the responsibilities
of Gaussians fitted in warm-up (Pompe, Holmes & Latuszynski 2020). The marginal of u is the target,
however poor those Gaussians are.
"""

from math import exp, log
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from hpc_lens.arrays import Floats
from hpc_lens.sampling.target import Target, offset

MOST_LEAPS = 300
DIVERGED = 50.0  # a change of energy in one leap from which no trajectory recovers


class Tuning(NamedTuple):
    """Each field has an entry for each mode."""

    centre: Floats
    spread: Floats
    """Cholesky factors of the covariances."""
    factor: Floats
    """F, where F F^T is the inverse mass matrix."""
    step: Floats
    duration: Floats


class Point(NamedTuple):
    u: Floats
    log_density: float
    force: Floats


class Transition(NamedTuple):
    point: Point
    accepted: bool
    accuracy: float
    """The acceptance probability where the trajectory last stood inside the walls."""
    leaps: int


def point_at(target: Target, u: Floats) -> Point:
    return Point(u, *target.gradient(u))


def trajectory(
    target: Target, tuning: Tuning, mode: int, start: Point, rng: np.random.Generator
) -> Transition:
    """Leapfrog for a random time, and accept or reject the end."""
    factor, step = tuning.factor[mode], tuning.step[mode] * rng.uniform(*JIT)
    leaps = min(1 + int(tuning.duration[mode] * rng.uniform(0.6, 1.4) / step), MOST_LEAPS)
    momentum = rng.standard_normal(len(start.u))
    first = energy = momentum @ momentum / 2 - start.log_density
    u, kick, outside = start.u, step / 2 * (start.force @ factor), 0
    for leap in range(1, leaps + 1):
        momentum += kick
        u = u + factor @ (step * momentum)
        log_density, force = target.gradient(u)
        kick = step / 2 * (force @ factor)
        momentum += kick
        if log_density > -np.inf:
            before, energy, outside = energy, momentum @ momentum / 2 - log_density, 0
            if not abs(energy - before) < DIVERGED:
                return Transition(start, False, 0.0, leap)
        else:
            normal, outside = target.wall_normal() @ factor, outside + 1
            if outside > MOST_OUTSIDE or not 0 < normal @ normal + 0 * (kick @ kick) < np.inf:
                break
            momentum -= 2 * (momentum @ normal) / (normal @ normal) * normal
    accuracy = (
        exp(min(first - energy, 0))
        if outside <= MOST_OUTSIDE
        else OUT * exp(min(first - energy, 0))
    )
    accepted = not outside and rng.random() < accuracy
    return Transition(
        Point(u, log_density, force) if accepted else start, accepted, accuracy, leaps
    )


MOST_OUTSIDE = 3
OUT = 0.5
JIT = (0.5, 1.3)


def whitened(tuning: Tuning, u: Floats, target: Target) -> Floats:
    """u, in the frame of each mode."""
    offsets = offset(u, tuning.centre, target.circular)
    return np.array([
        solve_triangular(spread, away, lower=True, check_finite=False)
        for spread, away in zip(tuning.spread, offsets, strict=True)
    ])  # fmt: skip


def log_volumes(tuning: Tuning) -> Floats:
    return np.asarray(np.log(np.diagonal(tuning.spread, axis1=1, axis2=2)).sum(axis=1))


def log_responsibilities(tuning: Tuning, u: Floats, target: Target) -> Floats:
    """ln p(mode | u). Student's tails keep it from being a wall between modes that overlap."""
    distances = (whitened(tuning, u, target) ** 2).sum(axis=1)
    weights = -(len(u) + 7) / 2 * np.log1p(distances / 7) - log_volumes(tuning)
    return np.asarray(weights - np.logaddexp.reduce(weights))


def transition(
    target: Target, tuning: Tuning, start: Point, rng: np.random.Generator
) -> tuple[Point, bool]:
    """One reversible step, and whether it moved."""
    modes = len(tuning.step)
    if modes == 1:
        return trajectory(target, tuning, 0, start, rng)[:2]
    before = log_responsibilities(tuning, start.u, target)
    mode = other = int(np.argmax(before + rng.gumbel(size=modes)))
    if rng.random() < 0.5:
        end, moved = trajectory(target, tuning, mode, start, rng)[:2]
        odds = 0.0
    else:  # to the corresponding place in another mode
        other = (mode + int(rng.integers(1, modes))) % modes
        away = tuning.spread[other] @ whitened(tuning, start.u, target)[mode]
        end = point_at(target, tuning.centre[other] + away)
        moved = end.log_density > -np.inf and bool(np.all(np.abs(away[target.circular]) < np.pi))
        odds = end.log_density - start.log_density + log_volumes(tuning) @ np.eye(modes)[other]
        odds -= log_volumes(tuning)[mode]
    if moved:
        odds += log_responsibilities(tuning, end.u, target)[other] - before[mode]
        if log(1 - rng.random()) < odds:
            return end, True
    return start, False
