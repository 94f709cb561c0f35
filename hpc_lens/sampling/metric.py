"""Estimates of a mode's shape from the positions and forces that chains met in it."""

from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats


class Sums(NamedTuple):
    """Running sums for each mode, in the frame where its present metric is the identity."""

    count: Floats
    position: Floats
    position_square: Floats
    force_square: Floats

    @classmethod
    def zeros(cls, modes: int, size: int) -> "Sums":
        squares = np.zeros((2, modes, size, size))
        return cls(np.zeros(modes), np.zeros((modes, size)), *squares)

    def add(self, mode: int, positions: Floats, forces: Floats) -> None:
        # Forces diverge where two images merge, and a few would swamp all the others.
        lengths = np.linalg.norm(forces, axis=1, keepdims=True)
        forces = forces * np.minimum(1, 2 * np.median(lengths) / (lengths + 1e-300))
        self.count[mode] += len(positions)
        self.position[mode] += positions.sum(axis=0)
        self.position_square[mode] += positions.T @ positions
        self.force_square[mode] += forces.T @ forces


def _power(matrix: Floats, exponent: float) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray(axes * np.maximum(values, 1e-12) ** exponent @ axes.T)


def reshape(sums: Sums, mode: int) -> tuple[Floats, Floats, Floats]:
    """The mean, the covariance, and a factor of the new inverse mass matrix, in the sums' frame.

    That matrix is the geometric mean of the positions' covariance and the forces' inverse one.
    For a Gaussian it is exact as soon as the draws span the space, however correlated they are
    (Seyboldt, Carlson & Carpenter, the `nutpie` sampler).
    """
    count, size = sums.count[mode], sums.position.shape[1]
    mean, old = sums.position[mode] / count, (5 + size / 10) * np.eye(size)
    weight = count + old[0, 0]
    covariance = (sums.position_square[mode] - count * np.outer(mean, mean) + old) / weight
    root = _power(covariance, 0.5)
    stiffness = root @ (sums.force_square[mode] + old) @ root / weight
    return mean, covariance, root @ _power(stiffness, -EXPO)


EXPO = 0.25
