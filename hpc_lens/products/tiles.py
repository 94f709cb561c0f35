"""Lensing quantities on one square of a map, for every model of an ensemble.

Across a tile, a distant galaxy's field is so smooth that a few Chebyshev nodes describe it to the
precision of a FITS file. So only the components near a tile are evaluated at every pixel.
"""

from dataclasses import dataclass
from functools import cache, cached_property, reduce

import numpy as np
from numpy.polynomial import chebyshev

from hpc_lens.arrays import Bools, Floats
from hpc_lens.engines.native import rays
from hpc_lens.engines.native.lens import DAYS
from hpc_lens.products.ensemble import Ensemble
from hpc_lens.products.grid import Grid
from hpc_lens.products.optics import Distortion, Optics

NODES = chebyshev.chebpts1(10)
MOST_VALUES = 1 << 24  # in a tile, over all its layers and models

Tile = tuple[slice, slice]


@dataclass(frozen=True)
class View:
    """What each model of an ensemble is looked at for."""

    k: Floats
    """The source's wavefront curvature, by model."""
    sharpness: Floats
    """The result of `sharpness`."""
    source: Floats | None = None
    """By model, the x and y of a source whose arrival time is mapped, and the time of zero."""


def tiles(models: Ensemble, grid: Grid, layers: int) -> list[Tile]:
    """Squares of the size that balances nodes for distant galaxies against pixels for near ones."""
    x_min, x_max, y_min, y_max = grid.extent
    centres = models.optics().centres[:2]
    spread = np.ptp(centres, axis=1).prod() if centres.size else 0.0
    area = np.prod(grid.shape) * max(1.0, spread / max((x_max - x_min) * (y_max - y_min), 1e-9))
    side = np.clip(2.3 * area**0.25, 24, 128)
    side = max(4, min(side, np.sqrt(MOST_VALUES / (layers * len(models)))))
    edges = [np.linspace(0, n, int(np.ceil(n / side)) + 1).astype(int).tolist() for n in grid.shape]
    rows, columns = (list(map(slice, edge[:-1], edge[1:])) for edge in edges)
    return [(row, column) for row in rows for column in columns]


@cache
def _spread(pixels: int) -> Floats:
    """The matrix that takes values at the nodes to values at evenly spaced pixels."""
    degree = len(NODES) - 1
    at_pixels = chebyshev.chebvander(np.linspace(-1, 1, pixels), degree)
    return at_pixels @ np.linalg.inv(chebyshev.chebvander(NODES, degree))


def sharpness(models: Ensemble) -> Floats:
    """Each component at its worst in any model. The rows are its least x and y, its greatest x and
    y, and its least core radius and axis ratio. That ratio is zero where no node may stand in."""
    tables = [models.scene(index).table for index in range(len(models))]
    low, high = reduce(np.minimum, tables).T, reduce(np.maximum, tables).T
    components, nearest = models.layout.setup.components, models.optics().z[0]
    # Behind the first plane, rays are no longer evenly spaced.
    known = np.array([c.profile == "dpie" and c.z == nearest for c in components])
    ellipticity = np.where(known, high[2], 1.0)
    return np.vstack([low[:2], high[:2], low[5], np.sqrt((1 - ellipticity) / (1 + ellipticity))])


def _distant(sharp: Floats, points: Floats) -> Bools:
    """The components whose fields are smooth across a tile, given its points."""
    low, high = points.min(axis=(1, 2))[:, None], points.max(axis=(1, 2))[:, None]
    half = max(np.hypot(*(points[:, i, j] - points[:, 0, 0])) for i, j in ((0, -1), (-1, 0))) / 2
    gap = np.hypot(*np.maximum(np.maximum(low - sharp[2:4], sharp[:2] - high), 0))
    # A dPIE's field continues into complex positions at least this far, which sets the error.
    return np.hypot(gap, sharp[4]) * sharp[5] > half


class Beam(Distortion):
    """The rays through one tile. Each quantity is a flat array, for the model last traced."""

    def __init__(self, models: Ensemble, grid: Grid, tile: Tile, view: View) -> None:
        self.models, self.view, whole = models, view, models.optics()
        points = grid.positions(*(np.arange(s.start, s.stop, dtype=float) for s in tile))
        self.nodes = grid.positions(
            *(s.start + (NODES + 1) / 2 * (s.stop - s.start - 1) for s in tile)
        )
        self.shape, self.points = points.shape[1:], points.reshape(2, -1)
        self.distant = _distant(view.sharpness, points) & (points[0].size > 2 * self.nodes[0].size)
        self.far, self.near = whole.part(self.distant), whole.part(~self.distant)
        self.bundle = np.empty((rays.THETA + rays.BLOCK * len(whole.z), points[0].size))
        super().__init__(self.bundle[rays.JACOBIAN : rays.SOURCE_K])

    def trace(self, index: int) -> None:
        self.index, self.scene = index, self.models.scene(index)
        self.far.load(self.scene)
        self.near.load(self.scene)
        self._potentials: Floats | None = None
        bundle = self.bundle
        bundle[rays.THETA + rays.BLOCK :] = 0
        bundle[rays.SOURCE_K], bundle[rays.THETA : rays.THETA + 2] = self.view.k[index], self.points
        # The engine adds the near components to whatever field the first plane starts with.
        bundle[rays.THETA + rays.FIELD :][:5] = self._from_nodes(self.far.field(*self.nodes))
        rays.trace(self.near.planes, bundle)

    def _from_nodes(self, values: Floats) -> Floats:
        pixels = _spread(self.shape[0]) @ values @ _spread(self.shape[1]).T
        return pixels.reshape(*values.shape[:-2], -1)

    @cached_property
    def _by_plane(self) -> list[Optics]:
        whole = self.models.optics()
        return [whole.part(~self.distant & (whole.redshifts == z)) for z in whole.z]

    def deflection_x(self) -> Floats:
        return self.points[0] - self.bundle[rays.BETA]

    def deflection_y(self) -> Floats:
        return self.points[1] - self.bundle[rays.BETA + 1]

    def density(self) -> Floats:
        total, lens = np.zeros(len(self.xx)), self.near
        for plane, z in enumerate(lens.z):
            xx, yy = self.bundle[rays.THETA + rays.BLOCK * plane + rays.FIELD + 2 :][:2]
            total += (xx + yy) * (lens.critical_density(z) / lens.kpc_per_arcsec(z) ** 2 / 2)
        return total

    def _weighted_potentials(self, weights: Floats) -> Floats:
        """The sum over the planes in front of the source, where the rays cross them."""
        if self._potentials is None:
            self._potentials = np.empty((len(weights), len(self.xx)))
            for plane, lens in enumerate(self._by_plane):
                lens.load(self.scene)
                x, y = self.bundle[rays.THETA + rays.BLOCK * plane :][:2]
                self._potentials[plane] = lens.potential(x, y)
            self._potentials[0] += self._from_nodes(self.far.potential(*self.nodes))
        return (weights * (self.near.planes.k > self.view.k[self.index])) @ self._potentials

    def potential(self) -> Floats:
        planes = self.near.planes
        return self._weighted_potentials(planes.f * (planes.k - self.view.k[self.index]))

    def delay(self) -> Floats:
        near = self.near
        path = sum(length * (bend**2).sum(axis=0) / 2 for length, bend in near.legs(self.bundle))
        days = DAYS * (path - self._weighted_potentials(near.planes.f))
        if self.view.source is None:
            return days
        source = self.view.source[self.index]
        return days + near.detour(self.bundle, source[:2]) - source[2]
