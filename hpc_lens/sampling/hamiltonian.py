"""Hamiltonian transitions, with a metric for each mode and jumps between modes.

With several modes the chain runs on (u, mode), where the mode given u follows the responsibilities
of Gaussians fitted in warm-up (Pompe, Holmes & Latuszynski 2020). The marginal of u is the target,
however poor those Gaussians are.
"""

from math import exp, inf, log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from hpc_lens.arrays import Floats
from hpc_lens.sampling.target import Target, offset

MOST_LEAPS = 300
MOST_BOUNCES = 2


class Tuning(NamedTuple):
    """Each field has an entry for each mode."""

    centre: Floats
    spread: Floats
    """Cholesky factors of the covariances."""
    factor: Floats
    """F, where F F^T is the inverse mass matrix."""
    step: Floats
    duration: Floats

    def leaps(self) -> float:
        """Of a typical trajectory in the dearest mode."""
        return min(1 + float((self.duration / self.step).max()), MOST_LEAPS)


class Point(NamedTuple):
    u: Floats
    log_density: float
    force: Floats


class Trajectory(NamedTuple):
    end: Point
    acceptance: float
    """The probability with which the end must be accepted."""
    leaps: int
    time: float
    """Spent on new ground, during which it met the walls with these unit `normals`."""
    normals: list[Floats]


def point_at(target: Target, u: Floats) -> Point:
    return Point(u, *target.gradient(u))


def _leap(
    target: Target,
    factor: Floats,
    step: float,
    start: Point,
    momentum: Floats,
    normals: list[Floats],
) -> tuple[Point, Floats] | None:
    """One leapfrog step, or as many as it takes to bounce back from a wall. None if it cannot.

    Beyond a wall the momentum is mirrored between the two half kicks. For any normal that depends
    on position alone, that is reversible and keeps volume.
    """
    u, kick = start.u, (step / 2) * start.force.dot(factor)
    for attempt in range(MOST_BOUNCES + 1):
        momentum = momentum + kick
        u = u + step * factor.dot(momentum)
        log_density, force = target.gradient(u)
        kick = (step / 2) * force.dot(factor)
        momentum += kick
        if log_density > -inf:
            return Point(u, log_density, force), momentum
        normal = target.wall_normal().dot(factor)
        if not (0 < normal.dot(normal) < inf and kick.dot(kick) < inf):
            break
        normal /= np.linalg.norm(normal)
        momentum -= 2 * momentum.dot(normal) * normal
        normals += [normal] * (attempt == 0)
    return None


def trajectory(
    target: Target, tuning: Tuning, mode: int, step: float, start: Point, rng: np.random.Generator
) -> Trajectory:
    """Leap for a random time. Where a leap fails or breaks the energy, turn back.

    Turning back retraces known points at no cost, and it is as reversible as going on. So one bad
    leap costs part of a long trajectory instead of all of it.
    """
    leaps = min(1 + int(tuning.duration[mode] * rng.uniform(0.6, 1.4) / step), MOST_LEAPS)
    # The change of energy that one leap may make. It is random, so that no jump is a wall for ever.
    tolerated = 1.5 + 0.3 * sqrt(len(start.u)) * step**2 + rng.exponential(1.5)
    momentum, normals = rng.standard_normal(len(start.u)), list[Floats]()
    origin = start, momentum.dot(momentum) / 2 - start.log_density
    arms, left = ([origin], [origin]), leaps  # forwards and backwards in time
    for arm, heading in zip(arms, (momentum, -momentum), strict=True):
        while left > 0:
            point, energy = arm[-1]
            landing = _leap(target, tuning.factor[mode], step, point, heading, normals)
            left -= 1
            if landing is not None:
                point, heading = landing
                change = heading.dot(heading) / 2 - point.log_density - energy
            if landing is None or not abs(change) < tolerated:
                left -= len(arm) - 1
                break
            arm.append((point, energy + change))

    # The walk goes out along the orbit, pauses to turn at each end, and comes back.
    orbit = arms[1][:0:-1] + arms[0]
    place = (len(arms[1]) - 1 + leaps) % (2 * len(orbit))
    end, energy = orbit[min(place, 2 * len(orbit) - 1 - place)]
    return Trajectory(end, exp(min(origin[1] - energy, 0)), leaps, step * len(orbit), normals)


def _move(
    target: Target, tuning: Tuning, mode: int, start: Point, rng: np.random.Generator
) -> tuple[Point, bool]:
    # Some trajectories take short steps, to get in and out of stiff corners.
    path = trajectory(target, tuning, mode, tuning.step[mode] * rng.uniform(0.55, 1.15), start, rng)
    return (path.end, path.end is not start) if rng.random() < path.acceptance else (start, False)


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
        return _move(target, tuning, 0, start, rng)
    before = log_responsibilities(tuning, start.u, target)
    mode = other = int(np.argmax(before + rng.gumbel(size=modes)))
    if rng.random() < 0.5:
        end, moved = _move(target, tuning, mode, start, rng)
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
