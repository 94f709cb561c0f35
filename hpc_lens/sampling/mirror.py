"""Reflections across a thin barrier, where one of a target's landmarks changes sign.

In a lens, that is where a critical line sweeps over an observed image. Trajectories seldom cross
there, but the models on the two sides are near mirror images of each other.
"""

from collections.abc import Callable
from math import log
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.sampling.hamiltonian import Point, point_at
from hpc_lens.sampling.target import Field

MOST_DRAWS = 2000
LAG, SLOW = 8, 0.5  # a sign is slow if it is correlated by so much after so many steps
TRIES = 3
WOBBLE, FARTHEST = 0.1, 1.35  # of the gap: the scatter of the mirror's place, and the longest move


class Mirror(NamedTuple):
    """A row for each barrier, of which there is one at most."""

    normal: Floats
    """normal . u estimates the landmark, plus a constant."""
    heading: Floats
    """The move that raises that by one."""
    places: Floats
    """Its values at the middle of one side, at the barrier, and at the middle of the other."""

    @classmethod
    def none(cls, size: int) -> "Mirror":
        return cls(np.empty((0, size)), np.empty((0, size)), np.empty((0, 3)))


def find_mirror(landmarks: Callable[[Floats], Floats], positions: Floats, factor: Floats) -> Mirror:
    """For the landmark whose sign is slowest over (steps, chains, size), if any is slow.

    `factor` is that of the inverse mass matrix.
    """
    every = 1 + positions[..., 0].size // MOST_DRAWS
    positions, lag, size = positions[::every], -(-LAG // every), len(factor)
    if positions[..., 0].size < 10 * size or len(positions) < 4 * lag:
        return Mirror.none(size)
    values = np.apply_along_axis(landmarks, 2, positions)
    share = (values > 0).mean(axis=(0, 1))
    changes = ((values[lag:] > 0) != (values[:-lag] > 0)).mean(axis=(0, 1))
    correlation = 1 - changes / np.maximum(2 * share * (1 - share), 1e-9)
    # How much a slow sign holds a chain back grows with the lesser side's share.
    score = np.where(correlation > SLOW, np.minimum(share, 1 - share) * correlation, 0)
    if score.max(initial=0) < 0.03:
        return Mirror.none(size)
    rows, value = positions.reshape(-1, size), values[..., np.argmax(score)].ravel()
    low, high = np.median(value[value <= 0]), np.median(value[value > 0])
    weight = 1 / (1 + (4 * value / (high - low)) ** 2)  # the fit matters most at the barrier
    design = np.column_stack([rows, np.ones(len(rows))]) * weight[:, None]
    *normal, constant = np.linalg.lstsq(design, value * weight)[0]
    heading = factor @ (normal @ factor)
    places = np.array([[low, 0, high]]) - constant
    return Mirror(np.array([normal]), heading[None] / (heading @ normal), places)


def reflect(
    field: Field, mirror: Mirror, start: Point, rng: np.random.Generator
) -> tuple[Point, bool]:
    """A few Metropolis steps across the barrier, and whether they moved."""
    (normal,), (heading,), ((low, middle, high),) = mirror
    point = start
    for place in rng.normal(middle, WOBBLE * (high - low), TRIES):
        move = 2 * (place - normal @ point.u)
        if abs(move) < FARTHEST * (high - low):
            end = point_at(field, point.u + move * heading)
            point = end if log(1 - rng.random()) < end.log_density - point.log_density else point
    return point, point is not start
