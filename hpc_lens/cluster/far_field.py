"""The deflection by a population's distant galaxies, as a function of its hyperparameters.

Galaxies that lie on their relation deflect in proportion to sigma_ref^2, and otherwise depend on a
few hyperparameters, usually r_cut_ref alone. So the polynomials of `engines.native.patches` are
interpolated in those, from Chebyshev nodes in cells that are filled in when first visited. A cell
depends on its place alone, so no result depends on what came before.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from math import floor, log
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.cluster import members as relations
from hpc_lens.cluster.layout import Layout
from hpc_lens.cluster.scenes import HYPER, expand
from hpc_lens.engines.native import NativeEngine
from hpc_lens.engines.protocol import Scene
from hpc_lens.jit import kernel

LEAST_GALAXIES = 40  # fewer are as quickly summed
MOST_DIMENSIONS = 2
NODES = 5
# How far the logarithm of any galaxy's mass or radius may change across a cell, per dimension:
# in two, small cells would be many and dear.
CELL = 0.3
MOST_BYTES = 500e6  # of cells kept, before compression; a large cluster takes seconds to refill one

_NODES = (1 - np.cos(np.pi * (np.arange(NODES) + 0.5) / NODES)) / 2
_LAGRANGE = np.linalg.inv(np.vander(_NODES, increasing=True)).T.copy()


class Axis(NamedTuple):
    """A coordinate in which the galaxies' logarithms are linear in a hyperparameter."""

    coordinate: Callable[[float], float]
    value: Callable[[float], float]
    slope: Callable[[float], float]
    """Of the coordinate, by the value."""


LINEAR = Axis(float, float, lambda _: 1.0)
LOGARITHMIC = Axis(lambda r: log(r + 1e-300), np.exp, lambda r: 1 / r)
RECIPROCAL = Axis(np.reciprocal, np.reciprocal, lambda x: -1 / x**2)
AXES = dict.fromkeys((relations.CUT_REF, relations.CORE_REF), LOGARITHMIC)
AXES |= dict.fromkeys((relations.VDSLOPE, relations.SLOPE, relations.PLANE_A), RECIPROCAL)


def _free_axes(layout: Layout, population: int) -> dict[int, Axis]:
    """By slot, each free hyperparameter that changes the far field's shape."""
    first = layout.first_hyperparameter(population)
    shaping = sorted(set(range(HYPER)) - {relations.SIGMA_REF, relations.SCATTER})
    return {first + c: AXES.get(c, LINEAR) for c in shaping if first + c in layout.wiring.slot}


def tabulated_rows(layout: Layout) -> dict[int, Ints]:
    """By population, the rows of the table whose far field is worth tabulating."""
    members, found = layout.members, {}
    nearest = min(component.z for component in layout.setup.components)
    for index, population in enumerate(layout.model.populations if layout.setup.images else ()):
        galaxies = np.arange(members.first[index], members.first[index + 1])
        rows = len(layout.model.halos) + galaxies[members.parameter[galaxies] < 0]
        few_dimensions = len(_free_axes(layout, index)) <= MOST_DIMENSIONS
        if population.z == nearest and len(rows) >= LEAST_GALAXIES and few_dimensions:
            found[index] = rows
    return found


@kernel
def _interpolate(
    place: Floats, sigma_ref: float, mixing: Floats, basis: Floats, terms: Floats
) -> Floats:
    """Write the terms at a place in a cell. Returns how much of each basis vector they hold for
    unit sigma_ref, and below that its derivative along each dimension."""
    weights = np.ones((1 + len(place), NODES ** len(place)))
    for axis in range(len(place)):
        stride = NODES ** (len(place) - 1 - axis)
        for node in range(weights.shape[1]):
            value = slope = 0.0
            for power in range(NODES - 1, -1, -1):
                slope = slope * place[axis] + value
                value = value * place[axis] + _LAGRANGE[node // stride % NODES, power]
            for row in range(len(weights)):
                weights[row, node] *= slope if row == axis + 1 else value
    amounts = np.zeros((len(weights), len(basis)))
    for row in range(len(weights)):
        for node in range(len(mixing)):
            for vector in range(len(basis)):
                amounts[row, vector] += weights[row, node] * mixing[node, vector]
    for i in range(len(terms)):
        terms[i] = 0.0
    for vector in range(len(basis)):
        amount = sigma_ref**2 * amounts[0, vector]
        for i in range(len(terms)):
            terms[i] += amount * basis[vector, i]
    return amounts


class FarField:
    """Keeps one batch of an engine's patches in step with one population."""

    def __init__(self, layout: Layout, population: int, engine: NativeEngine, batch: int) -> None:
        self.layout, self.engine, self.batch = layout, engine, batch
        self.axes = _free_axes(layout, population)
        self.sigma_ref = layout.first_hyperparameter(population) + relations.SIGMA_REF
        self.terms = engine.patches.terms[batch].reshape(-1)

        self.typical = expand(layout.wiring, layout.members, layout.typical)[0]
        centre, rows = self._coordinates(self.typical), tabulated_rows(layout)[population]
        self.widths = []
        for step in 1e-4 * np.eye(len(centre)):
            before, after = (
                self._scene(centre + s * step).table[rows, 4:] + 1e-300 for s in (0, 1)
            )
            growth = np.log(after / before) * (2, 1, 1) / 1e-4
            self.widths.append(CELL * len(centre) / max(float(np.abs(growth).max()), 1e-3))
        cell_bytes = self.terms.nbytes * NODES ** len(centre)
        self._cell = lru_cache(max(4, int(MOST_BYTES / cell_bytes)))(self._fill_cell)

    def load(self, numbers: Floats) -> None:
        """Write the polynomials for a model's numbers."""
        places = [
            c / width for c, width in zip(self._coordinates(numbers), self.widths, strict=True)
        ]
        places = [place if abs(place) < 1e9 else 0.0 for place in places]  # NaN loses every image
        corner = tuple(map(floor, places))
        self._mixing, self._basis = self._cell(corner)
        place = np.array([p - c for p, c in zip(places, corner, strict=True)])
        self._amounts = _interpolate(
            place, numbers[self.sigma_ref], self._mixing, self._basis, self.terms
        )

    def pull_back(self, numbers: Floats, by_terms: Floats, by_numbers: Floats) -> None:
        """Add the derivatives by the hyperparameters that were last loaded."""
        sigma_ref = float(numbers[self.sigma_ref])
        value, *slopes = self._amounts.dot(self._basis.dot(by_terms[self.batch].ravel())).tolist()
        by_numbers[self.sigma_ref] += 2 * sigma_ref * value
        for (slot, axis), width, slope in zip(self.axes.items(), self.widths, slopes, strict=True):
            by_numbers[slot] += sigma_ref**2 * slope / width * axis.slope(numbers[slot])

    def _coordinates(self, numbers: Floats) -> list[float]:
        return [axis.coordinate(numbers[slot]) for slot, axis in self.axes.items()]

    def _scene(self, coordinates: Floats) -> Scene:
        """A typical scene, but with these coordinates and a sigma_ref of one."""
        layout, fixed = self.layout, self.typical.copy()
        for (slot, axis), coordinate in zip(self.axes.items(), coordinates, strict=True):
            fixed[slot] = axis.value(coordinate)
        fixed[self.sigma_ref] = 1.0
        wiring = layout.wiring._replace(fixed=fixed, sign=np.zeros_like(layout.wiring.sign))
        return layout.as_scene(expand(wiring, layout.members, layout.typical)[0])

    def _fill_cell(self, corner: tuple[int, ...]) -> tuple[Floats, Floats]:
        """The terms at each node, as a matrix times a basis small enough to stay in cache."""
        nodes = np.array(list(product(_NODES, repeat=len(corner))))
        scenes = (self._scene((corner + node) * self.widths) for node in nodes)
        terms = np.array([self.engine.far_terms(scene, self.batch).ravel() for scene in scenes])
        if not np.isfinite(terms).all():  # radii that overflow
            return np.full((len(nodes), 1), np.nan), terms[:1]
        mixing, strength, _ = np.linalg.svd(terms, full_matrices=False)
        mixing = np.ascontiguousarray(mixing[:, strength >= 2e-8 * strength[0]])
        return mixing, mixing.T @ terms
