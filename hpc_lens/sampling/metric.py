"""Each component's shape, from the positions, forces and walls that chains met in it."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.eigen import map_eigenvalues
from hpc_lens.sampling.reference import Tuning
from hpc_lens.sampling.target import offset

NARROWINGS = np.linspace(0, 0.25, 6)
SPARE = 0.2  # of the reference is shared equally, for the modes that a round has undersampled


class Trail(NamedTuple):
    """Where trajectories ended. The first two axes are the step and the chain."""

    positions: Floats
    log_densities: Floats
    forces: Floats
    normals: Floats
    """Of one of the walls that each met, if any."""
    bounces: Floats
    times: Floats
    """Spent on new ground, in which those bounces came."""


def _lengths(rows: Floats) -> Floats:
    return np.asarray(np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)


def _shape(trail: Trail, centre: Floats, factor: Floats, step: float, circular: Bools) -> tuple:
    """One component's entries in a `Tuning`, from its centre on, given its part of a trail.

    The inverse mass matrix lies a third of the way, geometrically, from the positions' covariance
    to the inverse of the forces'. The two agree for a Gaussian, where their errors partly cancel.
    In a curved valley the first is its length, which sets how far to go, and the second its width,
    which sets how long a step may be. With few draws it lies half way, where the errors cancel.
    """
    away = np.linalg.solve(factor, offset(trail.positions, centre, circular).T).T
    (count, size), mean = away.shape, away.mean(axis=0)
    old = (5 + size / 10) * np.eye(size)  # the present metric counts as this many draws
    weight = count + old[0, 0]
    covariance = ((away - mean).T @ (away - mean) + old) / weight

    # Forces diverge where two images merge, and a few would swamp all the others.
    forces, normals = trail.forces @ factor, trail.normals @ factor
    forces *= np.minimum(1, 2 * np.median(_lengths(forces)) / _lengths(forces))
    # Forces do not feel walls. A slab that is hit at this rate has the variance 1 / (6 pi rate^2).
    normals /= _lengths(normals)
    rate = normals.T * trail.bounces @ normals / trail.times.sum()
    root = map_eigenvalues(lambda values: np.sqrt(np.maximum(values, 1e-12)), covariance)
    stiffness = root @ ((forces.T @ forces + old) / weight + 6 * np.pi * rate @ rate) @ root
    values, axes = np.linalg.eigh(stiffness)
    trust = 1 / (1 + (2.5 * size / count) ** 4)  # that these values are more than noise
    change = root @ axes * values ** (0.08 * trust - 0.25)

    # So the reference also goes as far that way as makes its log ratio to the target steadiest.
    squares = np.linalg.solve(root @ axes, (away - mean).T).T ** 2
    ratios = trail.log_densities + (squares @ values[:, None] ** (2 * NARROWINGS)).T / 2
    cover = factor @ root @ axes * values ** -NARROWINGS[ratios.var(axis=1).argmin()]
    spread = np.linalg.cholesky(cover @ cover.T)
    longest = values.max() ** (0.17 * trust)  # a quarter of the slowest oscillation, over pi / 2
    strongest = 1.5 * max(float(np.median(_lengths(forces @ change))), sqrt(size)) + 2
    return centre + factor @ mean, spread, factor @ change, step, longest, strongest


def reshape(tuning: Tuning, trail: Trail, label: Ints, circular: Bools) -> Tuning:
    """A better tuning, given the component of each point of a trail, or -1 to leave it out."""
    counts, shapes = np.bincount(label[label >= 0], minlength=len(tuning.step)), []
    for k, (_, *old) in enumerate(zip(*tuning, strict=True)):
        own = Trail(*(part[label == k] for part in trail))
        centre, _, factor, step, *_ = old
        shapes.append(_shape(own, centre, factor, step, circular) if counts[k] > 2 else old)
    weight = (1 - SPARE) * counts / counts.sum() + SPARE / len(counts)
    return Tuning(weight, *map(np.array, zip(*shapes, strict=True)))


def memory(away: Floats) -> float:
    """The autocorrelation time of all but the slowest few coordinates of some (steps, chains)
    offsets. A chain's mean has memory / steps of the variance."""
    between = away.mean(axis=0).var(axis=0, ddof=1) / (away.var(axis=(0, 1)) + 1e-300)
    return float(len(away) * np.quantile(between, 0.95))
