"""Theory band powers in microseconds: a Chebyshev series in the parameters, fitted to pyccl.

The spectra are exactly quadratic in the alignment amplitude, which so needs no table.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.errors import InputError
from hpc_lens.sampling.protocol import Pool, State
from hpc_lens.shear.bands import Bands, covered_bands, lay_out
from hpc_lens.shear.grid import Grid
from hpc_lens.shear.model import ShearModel, Theory
from hpc_lens.shear.theory import spectrum_terms

TOLERANCE = 1e-3
"""The largest error allowed at any point that was left out of the fit."""
MAX_NODES = 4000
_LOGARITHMIC = ("omega_m", "s8")

Map = Callable[[Callable[[Any], Floats], Iterable[Any]], Iterable[Floats]]


def band_averaging(grid: Grid, bands: Bands) -> tuple[Floats, Floats]:
    """A few multipoles, and the matrix that turns a smooth spectrum at them into band powers."""
    from scipy.interpolate import CubicSpline

    low, high = grid.reach
    ell = np.geomspace(low, high, int(6 * np.log(high / low)))
    fine = np.geomspace(low, high, 12 * len(ell))
    spline = CubicSpline(np.log(ell), np.diag(ell))(np.log(fine)) / fine[:, None]  # of ell C_ell
    return ell, bands.averaging(grid, fine) @ spline


class Emulator:
    """Maps free parameters (..., n) to E-mode band powers (..., covered bands, bins, bins)."""

    def __init__(self, theory: Theory, orders: Ints, coefficients: Floats) -> None:
        self.orders = orders
        """(terms, tabulated parameters): the Chebyshev orders of each term of the series."""
        self.coefficients = coefficients
        """(terms, 3, bands, bins, bins): of ln GG, and of GI and II over sqrt(GG_ii GG_jj)."""
        self.bounds = theory.bounds
        self._axes = _Axes(theory)
        self._fixed_amplitude = theory.fixed.get("a_ia")
        self._amplitude = list(theory.free).index("a_ia") if "a_ia" in theory.free else 0
        self._table = coefficients.reshape(len(orders), -1)

    def __call__(self, theta: Floats) -> Floats:
        series = _basis(self._axes.to_unit(theta), self.orders) @ self._table
        terms = series.reshape(theta.shape[:-1] + self.coefficients.shape[1:])
        lensing = np.exp(terms[..., 0, :, :, :])
        a = self._fixed_amplitude
        if a == 0:
            return lensing
        amplitude = theta[..., self._amplitude, None, None, None] if a is None else a
        aligned = terms[..., 1, :, :, :] + amplitude * terms[..., 2, :, :, :]
        return lensing + amplitude * aligned * _scale(lensing)

    def state(self) -> State:
        return {"emulator_orders": self.orders, "emulator": self.coefficients}


def restore(theory: Theory, state: Mapping[str, np.ndarray]) -> Emulator:
    return Emulator(theory, state["emulator_orders"], state["emulator"])


def tabulate(model: ShearModel, pool: Pool, state: State | None) -> Emulator:
    """A resumed run keeps its table, so that its chain does not depend on pyccl's version."""
    if model.theory is None or model.z is None or model.dndz is None:
        raise InputError("a cosmology needs a theory, and each bin's redshift distribution")
    if state is not None:
        return restore(model.theory, state)
    return build_emulator(model.theory, model.z, model.dndz, *lay_out(model), pool.map)


def build_emulator(
    theory: Theory, z: Floats, dndz: Floats, grid: Grid, bands: Bands, mapper: Map = map
) -> Emulator:
    """Raise the series' degree until it predicts each node, left out, to `TOLERANCE`."""
    from scipy.stats import qmc

    ell, averaging = band_averaging(grid, bands)
    averaging = averaging[covered_bands(theory, bands)]
    axes = _Axes(theory)
    dimensions = len(axes.names)
    compute = partial(spectrum_terms, theory, z, dndz, ell)
    # Nodes with the Chebyshev density make least squares stable; a sequence lets them be reused.
    sequence = qmc.Halton(max(dimensions, 1), seed=0).random(MAX_NODES)[:, :dimensions]
    nodes = np.cos(np.pi * sequence)
    values: list[Floats] = []
    for degree in range(3, 20):
        orders = _orders(axes.names, degree)
        count = int(1.6 * len(orders)) + 8 if dimensions else 2
        if count > MAX_NODES:
            break
        points = [axes.from_unit(node) for node in nodes[len(values) : count]]
        for terms in mapper(compute, points):
            averaged = np.einsum("bl,tlij->tbij", averaging, terms)
            values.append(np.stack([np.log(averaged[0]), *averaged[1:] / _scale(averaged[0])]))
        targets = np.reshape(values, (count, -1))
        basis = _basis(nodes[:count], orders)
        inverse = np.linalg.pinv(basis)
        coefficients = inverse @ targets
        leverage = np.einsum("nt,tn->n", basis, inverse)
        left_out = np.abs(targets - basis @ coefficients) / (1 - leverage[:, None])
        if _worst(theory, np.array(values), left_out.reshape(np.shape(values))) < TOLERANCE:
            return Emulator(theory, orders, coefficients.reshape(-1, *values[0].shape))
    raise InputError(
        f"{MAX_NODES} pyccl spectra cannot tabulate {', '.join(axes.names)} to {TOLERANCE:.1%}: "
        "narrow the priors, or fix a parameter"
    )


def _worst(theory: Theory, values: Floats, errors: Floats) -> float:
    """The largest error, relative to the sum of the terms' sizes at the strongest alignment."""
    a = np.abs(theory.free.get("a_ia", theory.fixed.get("a_ia", 0.0))).max()
    size = 1 + a * np.abs(values[:, 1]) + a * a * np.abs(values[:, 2])
    return float(np.max(errors[:, 0] + (a * errors[:, 1] + a * a * errors[:, 2]) / size))


class _Axes:
    """The tabulated parameters, each mapped to [-1, 1]."""

    def __init__(self, theory: Theory) -> None:
        self.names = [name for name in theory.free if name != "a_ia"]
        self._columns = np.array([list(theory.free).index(name) for name in self.names], int)
        self._logarithmic = np.array([name in _LOGARITHMIC for name in self.names], bool)
        bounds = np.reshape([theory.free[name] for name in self.names], (-1, 2))
        low, high = self._warp(bounds.T)
        self._centre, self._half = (high + low) / 2, (high - low) / 2

    def _warp(self, values: Floats) -> Floats:
        return np.log(values, where=self._logarithmic, out=values.astype(float))

    def to_unit(self, theta: Floats) -> Floats:
        return (self._warp(theta[..., self._columns]) - self._centre) / self._half

    def from_unit(self, node: Floats) -> dict[str, float]:
        warped = self._centre + self._half * node
        values = np.where(self._logarithmic, np.exp(warped), warped)
        return dict(zip(self.names, values.tolist(), strict=True))


def _orders(names: list[str], degree: int) -> Ints:
    """Terms up to a total degree, in which the parameters that matter little count double."""
    costs = [1 if name in ("omega_m", "s8", "w") else 2 for name in names]
    candidates = product(*(range(degree // cost + 1) for cost in costs))
    kept = [orders for orders in candidates if np.dot(orders, costs) <= degree]
    return np.array(kept, dtype=np.int64).reshape(len(kept), len(names))


def _basis(unit: Floats, orders: Ints) -> Floats:
    angles = np.arccos(np.minimum(np.maximum(unit, -1), 1))
    return np.cos(angles[..., None, :] * orders).prod(axis=-1)


def _scale(lensing: Floats) -> Floats:
    root = np.sqrt(lensing.diagonal(axis1=-2, axis2=-1))
    return root[..., :, None] * root[..., None, :]
