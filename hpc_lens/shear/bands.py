"""The grid's modes, grouped into bands that each share one matrix of powers."""

from itertools import pairwise
from math import ceil

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.errors import InputError
from hpc_lens.shear.grid import Grid
from hpc_lens.shear.model import MAX_BAND_POWERS, ShearModel, Spectra, Theory

KINDS = ("EE", "BB", "EB")


class Bands:
    """Band 0 is the mean shear. Bands outside `edges` are sampled but not reported.

    A band power is the mean of C_ell over the band's modes. Within the band, C_ell follows the
    model's slope, so mode k has covariance `shape[k]` C / (pixel solid angle).
    """

    def __init__(self, grid: Grid, spectra: Spectra, bins: int, observed: float) -> None:
        self.bins = bins
        # Modes of one ring must stay together, whatever the rounding of their multipoles.
        rings = np.round(grid.ell / grid.nyquist, 10) * grid.nyquist
        self.order: Ints = np.argsort(rings, kind="stable")
        """The grid's modes, band after band."""
        ell = rings[self.order]
        # Fewer observed modes than this leave a band power without a variance.
        least = ceil(max(12, 4 * bins + 4) / observed)
        top = min(spectra.ell_max or np.inf, grid.nyquist)
        if spectra.edges is None:
            cuts = _spread(ell, top, spectra.bands, least)
        else:
            cuts = _given(ell, spectra.edges, grid.nyquist, least)
        below = [1] if cuts[0] > 1 else []
        above = _outer_cuts(ell, cuts[-1], grid.nyquist, least)
        self.starts: Ints = np.array([0, *below, *cuts, *above])
        self.reported = slice(1 + len(below), len(below) + len(cuts))
        self.counts: Ints = np.diff(self.starts)
        self.edges: Floats = (
            (ell[cuts - 1] + ell[cuts]) / 2 if spectra.edges is None else np.array(spectra.edges)
        )
        if spectra.edges is None:
            self.edges[-1] = top

        template = self.mean(np.maximum(ell, ell[1]) ** spectra.slope)
        self.ell: Floats = template ** (1 / spectra.slope) if spectra.slope else self.mean(ell)
        """The multipole at which C_ell equals each band's power."""
        self.shape: Floats = grid.response[self.order] / self.repeat(template)
        self.shape[0] = 1.0
        self.leakage: Floats = self.mean((grid.leak / grid.response)[self.order])
        """The B power that aliasing gives each band, as a fraction of its E power."""
        elements = elements_of(bins)
        kinds = KINDS if spectra.modes == "EB" else KINDS[:1]
        self.rows, self.columns = np.concatenate([elements[kind] for kind in kinds], axis=1)
        if (len(cuts) - 1) * len(self.rows) > MAX_BAND_POWERS:
            raise InputError(
                f"{len(cuts) - 1} bands of {len(self.rows)} spectra exceed the limit of "
                f"{MAX_BAND_POWERS:,} band powers: ask for fewer bands"
            )

    def mean(self, values: Floats) -> Floats:
        """Each band's mean of values whose last axis is in `order`."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1) / self.counts

    def repeat(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.counts)

    def band_of_modes(self) -> Ints:
        """The band of each mode in `order`."""
        return self.repeat(np.arange(len(self.counts)))

    def among_all(self, chosen: Bools) -> Ints:
        """The indices among all bands of these reported ones."""
        return self.reported.start + np.flatnonzero(chosen)

    @property
    def spectra(self) -> list[tuple[str, int, int]]:
        """The kind (EE, BB or EB) and two bins, from 1, of each reported spectrum."""
        n = self.bins
        pairs = zip(self.rows.tolist(), self.columns.tolist(), strict=True)
        return [("EB"[i // n] + "EB"[j // n], i % n + 1, j % n + 1) for i, j in pairs]

    @property
    def names(self) -> list[str]:
        """Such as EE.1.2.106-612: the spectrum, its bins and the band's edges."""
        digits = 0 if np.diff(self.edges).min() > 1 else 3
        spans = [f"{low:.{digits}f}-{high:.{digits}f}" for low, high in pairwise(self.edges)]
        return [f"{kind}.{i}.{j}.{span}" for kind, i, j in self.spectra for span in spans]

    def pack(self, matrices: Floats) -> Floats:
        """(..., all bands, p, p) -> (..., names)."""
        elements = matrices[..., self.reported, self.rows, self.columns].swapaxes(-1, -2)
        return elements.reshape(*matrices.shape[:-3], -1)

    def unpack(self, values: Floats) -> Floats:
        """(..., names) -> (..., reported bands, p, p)."""
        elements = values.reshape(*values.shape[:-1], len(self.rows), -1).swapaxes(-1, -2)
        matrices = np.zeros((*elements.shape[:-1], 2 * self.bins, 2 * self.bins))
        matrices[..., self.rows, self.columns] = matrices[..., self.columns, self.rows] = elements
        return matrices

    def with_leakage(self, e_modes: Floats, which: slice | Ints) -> Floats:
        """(bands, p, p): the powers of a pure E field, whose only B modes come from aliasing."""
        bins, leakage = self.bins, self.leakage[which]
        powers = np.zeros((len(leakage), 2 * bins, 2 * bins))
        powers[:, :bins, :bins] = e_modes
        powers[:, bins:, bins:] = e_modes * leakage[:, None, None]
        return powers

    def noiseless(self, shear: Floats, grid: Grid) -> Floats:
        """(all bands, p, p): the band powers of a whole map, with no mask and no noise."""
        filled = np.prod(grid.data_shape) / grid.ell.size
        modes = grid.to_modes(grid.pad(shear - shear.mean(axis=(-1, -2), keepdims=True)))
        scaled = modes[:, self.order] * (grid.side / np.sqrt(self.shape * filled))
        parts = np.split(scaled, self.starts[1:-1], axis=1)
        return np.array([part @ part.T / part.shape[1] for part in parts])

    def averaging(self, grid: Grid, ell: Floats) -> Floats:
        """(reported bands, len(ell)): turns a spectrum, given at `ell`, into its band powers.

        It counts the pixel window and the aliases exactly, whatever the spectrum's slope.
        `ell` must be even in ln ell and span `grid.reach`.
        """
        band = self.band_of_modes()
        weights = np.zeros(len(self.counts) * len(ell))
        for alias, share in grid.alias_shares():
            place = np.interp(np.log(alias[self.order]), np.log(ell), np.arange(len(ell)))
            below = np.minimum(place.astype(int), len(ell) - 2)
            for node, part in ((below, below + 1 - place), (below + 1, place - below)):
                value = part * share[self.order] / self.shape
                weights += np.bincount(band * len(ell) + node, value, len(weights))
        return (weights.reshape(-1, len(ell)) / self.counts[:, None])[self.reported]


def observed_fraction(model: ShearModel, grid: Grid) -> float:
    """How much of the padded grid holds data, in the most heavily masked bin."""
    return float(model.seen.sum(axis=(1, 2)).min() / grid.ell.size)


def lay_out(model: ShearModel) -> tuple[Grid, Bands]:
    """The model's grid and bands."""
    grid = Grid(model.noise.shape[1:], model.pixel, model.spectra)
    return grid, Bands(grid, model.spectra, model.bins, observed_fraction(model, grid))


def covered_bands(theory: Theory, bands: Bands) -> Bools:
    """Which of the reported bands lie within the theory's scale cuts."""
    low, high = bands.edges[:-1], bands.edges[1:]
    covered = (low >= theory.ell_min) & (high <= (theory.ell_max or np.inf))
    if not covered.any():
        raise InputError(
            "no band lies wholly between the cosmology's ell_min and ell_max; the bands' edges "
            f"are {', '.join(f'{edge:.0f}' for edge in bands.edges)}"
        )
    return covered


def elements_of(bins: int) -> dict[str, tuple[Ints, Ints]]:
    """Rows and columns of each kind of spectrum's distinct matrix elements."""
    i, j = np.triu_indices(bins)
    e, b = np.indices((bins, bins)).reshape(2, -1)
    return {"EE": (i, j), "BB": (i + bins, j + bins), "EB": (e, b + bins)}


def _first_at(ell: Floats, edge: float) -> int:
    return max(1, int(np.searchsorted(ell, edge * (1 - 1e-9))))


def _spread(ell: Floats, top: float, count: int, least: int) -> Ints:
    """Where each band starts: even in ln ell, but widened to hold `least` modes.

    A small grid gets fewer bands than were asked for.
    """
    end = _first_at(ell, top)
    if end - 1 < least:
        raise InputError(
            f"only {end - 1} modes lie below ell = {top:.0f}, and one band needs {least} with "
            "this mask: use more pixels, fewer redshift bins or a higher ell_max"
        )
    cuts = [1]
    for left in range(count, 1, -1):
        start = cuts[-1]
        edge = max(ell[start] * (top / ell[start]) ** (1 / left), ell[start + least - 1])
        cut = int(np.searchsorted(ell, edge, side="right"))
        if end - cut < least:
            break
        cuts.append(cut)
    return np.array([*cuts, end])


def _given(ell: Floats, edges: tuple[float, ...], nyquist: float, least: int) -> Ints:
    if edges[-1] > nyquist * (1 + 1e-9):
        raise InputError(
            f"edges reach ell = {edges[-1]:g}, but the pixels resolve only {int(nyquist)}"
        )
    cuts = np.array([_first_at(ell, edge) for edge in edges])
    spans = zip(pairwise((0, *edges)), np.diff(cuts, prepend=1), strict=True)
    for index, ((low, high), count) in enumerate(spans):
        # Only the unreported band below the first edge may be empty.
        if count < least and (count or index):
            enough = ell[min(_first_at(ell, low) + least, len(ell) - 1)]
            remedy = "remove an edge" if index else "start them at 0"
            raise InputError(
                f"the edges leave {count} modes between ell = {low:g} and {high:g}, where a band "
                f"needs {least}: {remedy}, or move the upper one past {enough:.0f}"
            )
    return cuts


def _outer_cuts(ell: Floats, start: int, nyquist: float, least: int) -> list[int]:
    """Nuisance bands, a quarter wide in ell, from the last reported one to the grid's corner."""
    cuts = [start]
    while True:
        edge = ell[cuts[-1]] * 1.25
        cut = _first_at(ell, nyquist if ell[cuts[-1]] * 1.05 < nyquist < edge else edge)
        if cut - cuts[-1] < least:
            cut = cuts[-1] + least
        if len(ell) - cut < least:
            return [*cuts[1:], len(ell)]
        cuts.append(cut)
