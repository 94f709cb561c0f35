"""Hamiltonian trajectories that bounce off walls, on target^beta reference^(1 - beta)."""

from itertools import islice
from math import exp, inf, prod, sqrt
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.jit import kernel
from hpc_lens.sampling.reference import mixture_at
from hpc_lens.sampling.target import Field

MOST_BOUNCES = 4
MOST_WALLS = 3  # that one point may lie beyond
SAME = 0.1  # the squared sine of the angle between two normals of one wall
NO_WALLS = np.empty(0)


class Dynamics(NamedTuple):
    reference: tuple
    """`Reference.parts`."""
    beta: float
    factor: Floats
    strongest: float
    step: float


class Point(NamedTuple):
    """With the target's own log density and gradient."""

    u: Floats
    log_density: float
    force: Floats


class Trajectory(NamedTuple):
    end: Point
    acceptance: float
    """The probability with which the end must be accepted."""
    time: float
    """Spent on new ground, during which it met the walls with these `normals`."""
    normals: list[Floats]


def point_at(field: Field, u: Floats) -> Point:
    return Point(u, *field.gradient(u))


@kernel
def _half_kick(
    dynamics: tuple, u: Floats, log_density: float, force: Floats
) -> tuple[float, Floats]:
    """The tempered log density, and the change of momentum in half a step.

    Any force that depends on position alone keeps the chain exact. Where two images merge the
    true one diverges, and it would throw out every trajectory that starts there.
    """
    reference, beta, factor, strongest, step = dynamics
    restoring, kick, square = np.zeros(len(u)), np.zeros(len(u)), 0.0
    if beta < 1:
        log_density = beta * log_density + (1 - beta) * mixture_at(reference, u, restoring)[0]
    for i in range(len(u)):
        own = beta * force[i] + (1 - beta) * restoring[i]
        for j in range(len(u)):
            kick[j] += own * factor[i, j]
    for j in range(len(u)):
        square += kick[j] ** 2
    scale = step / 2 * strongest / max(sqrt(square), strongest)
    for j in range(len(u)):
        kick[j] *= scale
    return log_density, kick


@kernel
def _drift(factor: Floats, step: float, u: Floats, momentum: Floats, kick: Floats) -> Floats:
    """Kick the momentum in place, and return the position that it leads to."""
    moved = u.copy()
    for j in range(len(u)):
        momentum[j] += kick[j]
    for i in range(len(u)):
        velocity = 0.0
        for j in range(len(u)):
            velocity += factor[i, j] * momentum[j]
        moved[i] += step * velocity
    return moved


def _leap(
    field: Field, dynamics: tuple, u: Floats, momentum: Floats, kick: Floats, normals: list[Floats]
) -> tuple[Point, float, Floats] | None:
    """One leapfrog step, or as many as it takes to bounce back from a wall. None if it cannot.
    It changes the momentum in place, and returns the point, its energy and its half kick.

    Beyond a wall the momentum is mirrored between the two half kicks. For any normal that depends
    on position alone, that is reversible and keeps volume.
    """
    factor, step, before = dynamics[2], dynamics[4], NO_WALLS
    for attempt in range(MOST_BOUNCES + 1):
        u = _drift(factor, step, u, momentum, kick)
        log_density, force = field.gradient(u)
        tempered, kick = _half_kick(dynamics, u, log_density, force)
        momentum += kick
        if log_density > -inf:
            return Point(u, log_density, force), momentum.dot(momentum) / 2 - tempered, kick
        met = list(islice(field.wall_normals(), MOST_WALLS + 1))
        walls = [wall.dot(factor) for wall in met]
        lengths = [sqrt(wall.dot(wall)) for wall in walls]
        if not (0 < len(walls) <= MOST_WALLS and 0 < prod(lengths) < inf and kick.dot(kick) < inf):
            break
        walls = [wall / length for wall, length in zip(walls, lengths, strict=True)]
        across = np.linalg.qr(np.transpose(walls))[0].T if len(walls) > 1 else walls[0][None]
        if across.shape == before.shape and np.sum(across.dot(before.T) ** 2) > len(walls) - SAME:
            break  # the same wall, so the bounce was not a true one
        momentum -= 2 * across.dot(momentum).dot(across)
        normals += met * (attempt == 0)
        before = across
    return None


def trajectory(
    field: Field, dynamics: Dynamics, leaps: int, start: Point, rng: np.random.Generator
) -> Trajectory:
    """Where a leap fails or breaks the energy, it turns back.

    Turning back retraces known points at no cost, and it is as reversible as going on. So one bad
    leap costs part of a long trajectory instead of all of it.
    """
    plain, step = tuple(dynamics), dynamics.step  # a plain tuple passes to numba faster
    # The change of energy that one leap may make. It is random, so that no jump is a wall for ever.
    tolerated = 1.5 + 0.3 * sqrt(len(start.u)) * step**2 + rng.exponential(1.5)
    momentum, normals = rng.standard_normal(len(start.u)), list[Floats]()
    tempered, first_kick = _half_kick(plain, *start)
    origin = start, momentum.dot(momentum) / 2 - tempered
    arms, left = ([origin], [origin]), leaps  # forwards and backwards in time
    for arm, heading in zip(arms, (momentum, -momentum), strict=True):
        kick = first_kick
        while left > 0:
            point, energy = arm[-1]
            landing = _leap(field, plain, point.u, heading, kick, normals)
            left -= 1
            if landing is None or not abs(landing[1] - energy) < tolerated:
                left -= len(arm) - 1
                break
            arm.append(landing[:2])
            kick = landing[2]

    # The walk goes out along the orbit, pauses to turn at each end, and comes back.
    orbit = arms[1][:0:-1] + arms[0]
    place = (len(arms[1]) - 1 + leaps) % (2 * len(orbit))
    end, energy = orbit[min(place, 2 * len(orbit) - 1 - place)]
    return Trajectory(end, exp(min(origin[1] - energy, 0)), step * len(orbit), normals)
