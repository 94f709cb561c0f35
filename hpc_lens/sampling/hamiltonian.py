"""Hamiltonian transitions, with a metric for each mode and jumps between modes.

With several modes the chain runs on (u, mode), where the mode given u follows the responsibilities
of Gaussians fitted in warm-up (Pompe, Holmes & Latuszynski 2020). The marginal of u is the target,
however poor those Gaussians are.
"""

from itertools import islice
from math import exp, inf, log, prod, sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.sampling.target import Field, offset

MOST_LEAPS = 300
BLEND = 10.0  # the temperature of the responsibilities that choose a trajectory's metric
MOST_BOUNCES = 4
MOST_WALLS = 3  # that one point may lie beyond
SAME = 0.1  # the squared sine of the angle between two normals of one wall


class Tuning(NamedTuple):
    """Each field has an entry for each mode."""

    centre: Floats
    spread: Floats
    """Cholesky factors of the covariances."""
    factor: Floats
    """F, where F F^T is the inverse mass matrix."""
    step: Floats
    duration: Floats
    strongest: Floats
    """The longest force, under that metric, that a trajectory heeds in full."""

    def leaps(self) -> float:
        """Of a typical trajectory in the dearest mode."""
        return min(1 + float((self.duration / self.step).max()), MOST_LEAPS)

    def only(self, modes: list[int]) -> "Tuning":
        return Tuning(*(entries[modes] for entries in self))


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


def point_at(field: Field, u: Floats) -> Point:
    return Point(u, *field.gradient(u))


def _half_kick(force: Floats, metric: tuple[Floats, float], step: float) -> Floats:
    """Any force that depends on position alone keeps the chain exact. Where two images merge the
    true one diverges, and it would throw out every trajectory that starts there."""
    factor, strongest = metric
    force = force.dot(factor)
    return force * (step / 2 * strongest / max(sqrt(force.dot(force)), strongest))


def _leap(
    field: Field,
    metric: tuple[Floats, float],
    step: float,
    start: Point,
    momentum: Floats,
    normals: list[Floats],
) -> tuple[Point, Floats] | None:
    """One leapfrog step, or as many as it takes to bounce back from a wall. None if it cannot.

    Beyond a wall the momentum is mirrored between the two half kicks. For any normal that depends
    on position alone, that is reversible and keeps volume.
    """
    u, kick, factor = start.u, _half_kick(start.force, metric, step), metric[0]
    before = np.empty(0)
    for attempt in range(MOST_BOUNCES + 1):
        momentum = momentum + kick
        u = u + step * factor.dot(momentum)
        log_density, force = field.gradient(u)
        kick = _half_kick(force, metric, step)
        momentum += kick
        if log_density > -inf:
            return Point(u, log_density, force), momentum
        walls = [wall.dot(factor) for wall in islice(field.wall_normals(), MOST_WALLS + 1)]
        lengths = [sqrt(wall.dot(wall)) for wall in walls]
        if not (0 < len(walls) <= MOST_WALLS and 0 < prod(lengths) < inf and kick.dot(kick) < inf):
            break
        walls = [wall / length for wall, length in zip(walls, lengths, strict=True)]
        across = np.linalg.qr(np.transpose(walls))[0].T if len(walls) > 1 else walls[0][None]
        if across.shape == before.shape and np.sum(across.dot(before.T) ** 2) > len(walls) - SAME:
            break  # the same wall again, so the bounce was not a true one
        momentum -= 2 * across.dot(momentum).dot(across)
        normals += walls * (attempt == 0)
        before = across
    return None


def trajectory(
    field: Field, tuning: Tuning, mode: int, step: float, start: Point, rng: np.random.Generator
) -> Trajectory:
    """Leap for a random time. Where a leap fails or breaks the energy, turn back.

    Turning back retraces known points at no cost, and it is as reversible as going on. So one bad
    leap costs part of a long trajectory instead of all of it.
    """
    leaps = min(1 + int(tuning.duration[mode] * rng.uniform(0.6, 1.4) / step), MOST_LEAPS)
    # The change of energy that one leap may make. It is random, so that no jump is a wall for ever.
    tolerated = 1.5 + 0.3 * sqrt(len(start.u)) * step**2 + rng.exponential(1.5)
    momentum, normals = rng.standard_normal(len(start.u)), list[Floats]()
    metric = (
        tuning.factor[mode],
        float(tuning.strongest[mode] * max(1, 0.7 * tuning.step[mode] / step)),
    )
    origin = start, momentum.dot(momentum) / 2 - start.log_density
    arms, left = ([origin], [origin]), leaps  # forwards and backwards in time
    for arm, heading in zip(arms, (momentum, -momentum), strict=True):
        while left > 0:
            point, energy = arm[-1]
            landing = _leap(field, metric, step, point, heading, normals)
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
    field: Field, tuning: Tuning, mode: int, start: Point, rng: np.random.Generator
) -> tuple[Point, bool]:
    step = tuning.step[mode] * rng.uniform(0.55, 1.15)
    # Where the shape already calls for many steps, it also has stiff corners to get in and out of.
    if tuning.duration[mode] > 12 * step and rng.random() < 0.25:
        shrink = rng.uniform(0.15, 0.5)
        step, tuning = step * shrink, tuning._replace(duration=tuning.duration * shrink)
    path = trajectory(field, tuning, mode, step, start, rng)
    return (path.end, path.end is not start) if rng.random() < path.acceptance else (start, False)


def whitened(tuning: Tuning, u: Floats, circular: Bools) -> Floats:
    """u, in the frame of each mode."""
    offsets = offset(u, tuning.centre, circular)
    return np.array([
        solve_triangular(spread, away, lower=True, check_finite=False)
        for spread, away in zip(tuning.spread, offsets, strict=True)
    ])  # fmt: skip


def log_volumes(tuning: Tuning) -> Floats:
    return np.asarray(np.log(np.diagonal(tuning.spread, axis1=1, axis2=2)).sum(axis=1))


def discriminant(tuning: Tuning, a: int, b: int, circular: Bools) -> tuple[Floats, float]:
    """Fisher's direction from mode b to a, and their squared distance under both covariances."""
    apart = offset(tuning.centre[a], tuning.centre[b], circular)
    both = tuning.spread[a] @ tuning.spread[a].T + tuning.spread[b] @ tuning.spread[b].T
    direction = np.linalg.solve(both, apart)
    return direction, float(direction @ apart)


def log_responsibilities(tuning: Tuning, u: Floats, circular: Bools) -> Floats:
    """ln p(mode | u). Student's tails keep it from being a wall between modes that overlap."""
    distances = (whitened(tuning, u, circular) ** 2).sum(axis=1)
    weights = -(len(u) + 7) / 2 * np.log1p(distances / 7) - log_volumes(tuning)
    return np.asarray(weights - np.logaddexp.reduce(weights))


def likeliest_modes(tuning: Tuning, draws: Floats, circular: Bools) -> Ints:
    """The mode that each row most likely belongs to."""
    if len(tuning.step) == 1:
        return np.zeros(len(draws), dtype=np.int64)
    return np.array([np.argmax(log_responsibilities(tuning, u, circular)) for u in draws])


def jump(field: Field, tuning: Tuning, mode: int, other: int, start: Point) -> tuple[Point, float]:
    """The corresponding place in another mode, and the log odds of going there."""
    away = tuning.spread[other] @ whitened(tuning, start.u, field.circular)[mode]
    end, volumes = point_at(field, tuning.centre[other] + away), log_volumes(tuning)
    if np.any(np.abs(away[field.circular]) >= np.pi):
        return end, -inf
    return end, end.log_density - start.log_density + volumes[other] - volumes[mode]


def transition(
    field: Field, tuning: Tuning, start: Point, rng: np.random.Generator
) -> tuple[Point, bool]:
    """One reversible step, and whether it moved."""
    modes = len(tuning.step)
    if modes == 1:
        return _move(field, tuning, 0, start, rng)
    jumping = rng.random() < 0.5

    def log_shares(u: Floats) -> Floats:
        # Neighbouring modes lend each other their metrics, or their border would stop trajectories.
        weights = log_responsibilities(tuning, u, field.circular) / (1 if jumping else BLEND)
        return np.asarray(weights - np.logaddexp.reduce(weights))

    before = log_shares(start.u)
    mode = other = int(np.argmax(before + rng.gumbel(size=modes)))
    if jumping:
        other = (mode + int(rng.integers(1, modes))) % modes
        end, odds = jump(field, tuning, mode, other, start)
    else:
        end, moved = _move(field, tuning, mode, start, rng)
        odds = 0.0 if moved else -inf
    if odds > -inf and log(1 - rng.random()) < odds + log_shares(end.u)[other] - before[mode]:
        return end, True
    return start, False
