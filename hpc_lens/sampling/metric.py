"""Estimates of a mode's shape from the positions and forces that chains met in it."""

from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats


class Sums(NamedTuple):
    """Running sums for each mode, in the frame where its present metric is the identity."""

    draws: Floats
    position: Floats
    position_square: Floats
    force_square: Floats
    time: Floats
    normal_square: Floats
    """Of the walls that trajectories met in that time."""

    @classmethod
    def zeros(cls, modes: int, size: int) -> "Sums":
        square = modes, size, size
        shapes = (modes,), (modes, size), square, square, (modes,), square
        return cls(*(np.zeros(shape) for shape in shapes))

    def add(
        self, mode: int, positions: Floats, forces: Floats, normals: Floats, time: float
    ) -> None:
        # Forces diverge where two images merge, and a few would swamp all the others.
        lengths = np.linalg.norm(forces, axis=1, keepdims=True)
        forces = forces * np.minimum(1, 2 * np.median(lengths) / (lengths + 1e-300))
        self.draws[mode] += len(positions)
        self.position[mode] += positions.sum(axis=0)
        self.position_square[mode] += positions.T @ positions
        self.force_square[mode] += forces.T @ forces
        self.time[mode] += time
        self.normal_square[mode] += normals.T @ normals


def _power(matrix: Floats, exponent: float) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray(axes * np.maximum(values, 1e-12) ** exponent @ axes.T)


def reshape(sums: Sums, mode: int) -> tuple[Floats, Floats, Floats]:
    """The mean, the covariance, and a factor of the new inverse mass matrix, in the sums' frame.

    That matrix lies a third of the way, geometrically, from the positions' covariance to the
    inverse of the forces'. The two agree for a Gaussian, where their errors partly cancel. In a
    curved valley the first is its length, which sets how far to go, and the second its width, which
    sets how long a step may be.
    """
    count, size = sums.draws[mode], sums.position.shape[1]
    mean, old = sums.position[mode] / count, (5 + size / 10) * np.eye(size)
    weight = count + old[0, 0]
    covariance = (sums.position_square[mode] - count * np.outer(mean, mean) + old) / weight
    root = _power(covariance, 0.5)
    # Forces do not feel walls. A slab that is hit at this rate has the variance 1 / (6 pi rate^2).
    rate = sums.normal_square[mode] / sums.time[mode]
    stiffness = root @ ((sums.force_square[mode] + old) / weight + 6 * np.pi * rate @ rate) @ root
    return mean, covariance, root @ _power(stiffness, -0.17)
