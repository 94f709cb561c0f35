"""Coordinates in which a posterior's valleys are straighter.

A Gaussian prior bends every parameter near its bounds, and a mass goes as the square of a
dispersion. Both make thin curved valleys, which need short steps. So the chains move in y, a rising
function of each coordinate u, which `straightening` fits.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.jit import kernel
from hpc_lens.sampling.metric import Trail
from hpc_lens.sampling.protocol import Shared
from hpc_lens.sampling.target import Density

KNOTS, SPACING = np.linspace(-4, 4, 25, retstep=True)


def locate(u: Floats) -> tuple[Ints, Floats, Floats]:
    """The knot below each u, how far past it u lies within the KNOTS, and how far beyond them."""
    inside = np.clip(u, KNOTS[0], KNOTS[-1])
    knot = np.searchsorted(KNOTS[1:-1], inside)
    return knot, inside - KNOTS[knot], u - inside


class Warp(NamedTuple):
    """y and dy / du at the KNOTS of u, a row for each coordinate.

    The slope is linear between knots, and constant beyond them.
    """

    positions: Floats
    slopes: Floats

    @classmethod
    def of_slopes(cls, slopes: Floats) -> Warp:
        y = SPACING * (np.cumsum(slopes, axis=1) - slopes / 2)
        return cls(y - y[:, [len(KNOTS) // 2]], slopes)

    @classmethod
    def none(cls, size: int) -> Warp:
        return cls.of_slopes(np.ones((size, len(KNOTS))))

    def forward(self, u: Floats) -> tuple[Floats, Floats]:
        """y and dy / du, for one u or rows of them."""
        rows, (knot, past, beyond) = np.arange(u.shape[-1]), locate(u)
        left = self.slopes[rows, knot]
        slope = left + (self.slopes[rows, knot + 1] - left) * past / SPACING
        return self.positions[rows, knot] + past * (left + slope) / 2 + beyond * slope, slope

    def backward(self, y: Floats) -> Floats:
        """u, for one y or rows of them."""
        return self._inverted(y)[0]

    def carry(self, trail: Trail, new: Warp) -> Trail:
        """A trail in these coordinates, as it is in another warp's."""
        u, shrink, push, log_jacobian = self._inverted(trail.positions)
        y = new.forward(u)[0]
        _, new_shrink, new_push, new_log_jacobian = new._inverted(y)
        return trail._replace(
            positions=y,
            log_densities=trail.log_densities - log_jacobian + new_log_jacobian,
            forces=(trail.forces - push) * (new_shrink / shrink) + new_push,
            normals=trail.normals * (new_shrink / shrink),
        )

    def _inverted(self, y: Floats) -> list[Floats]:
        rows = (_backward(*self, row) for row in np.ascontiguousarray(y).reshape(-1, y.shape[-1]))
        parts = map(np.array, zip(*rows, strict=True))
        return [part.reshape(y.shape[:-1] + part.shape[1:]) for part in parts]


@kernel
def _backward(positions: Floats, slopes: Floats, y: Floats) -> tuple[Floats, Floats, Floats, float]:
    """u, du / dy, the gradient of ln |du / dy| by y, and that logarithm."""
    u, shrink, push, log_jacobian = np.empty(len(y)), np.empty(len(y)), np.empty(len(y)), 0.0
    product = 1.0  # logarithms are dear
    for i in range(len(y)):
        knot = 0
        for k in range(1, len(KNOTS)):
            knot += y[i] >= positions[i, k]
        past, left, bend = y[i] - positions[i, knot], slopes[i, knot], 0.0
        if past > 0 and knot < len(KNOTS) - 1:
            bend = (slopes[i, knot + 1] - left) / SPACING
        slope = sqrt(left * left + 2 * bend * past)
        u[i] = KNOTS[knot] + 2 * past / (left + slope)
        shrink[i], push[i] = 1 / slope, -bend / slope**2
        product *= slope
        if i % 16 == 15:
            log_jacobian, product = log_jacobian - log(product), 1.0
    return u, shrink, push, log_jacobian - log(product)


class Warped:
    """A density over u, as one over y."""

    def __init__(self, target: Shared[Density], warp: Warp) -> None:
        self.target, self.warp = target.get(), warp
        self.circular = self.target.circular
        self.exact: Callable[[Floats], float] | None = None
        if self.target.exact:
            self.exact = partial(self._with_jacobian, self.target.exact)

    @property
    def calls(self) -> int:
        return self.target.calls

    @calls.setter
    def calls(self, count: int) -> None:
        self.target.calls = count

    def log_density(self, y: Floats) -> float:
        return self._with_jacobian(self.target.log_density, y)

    def gradient(self, y: Floats) -> tuple[float, Floats]:
        u, self._shrink, push, log_jacobian = _backward(*self.warp, y)
        log_density, force = self.target.gradient(u)
        return log_density + log_jacobian, force * self._shrink + push

    def wall_normals(self) -> Iterator[Floats]:
        return (normal * self._shrink for normal in self.target.wall_normals())

    def describe(self, y: Floats) -> Floats:
        u, _, _, log_jacobian = _backward(*self.warp, y)
        blob = self.target.describe(u)
        blob[-1] -= log_jacobian
        return blob

    def _with_jacobian(self, log_density: Callable[[Floats], float], y: Floats) -> float:
        u, _, _, log_jacobian = _backward(*self.warp, y)
        return log_density(u) + log_jacobian
