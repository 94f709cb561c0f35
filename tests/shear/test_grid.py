"""The transform, the pixels' response and the bands."""

import numpy as np
import pytest

from hpc_lens.errors import InputError
from hpc_lens.shear import mock
from hpc_lens.shear.bands import Bands
from hpc_lens.shear.emulator import band_averaging
from hpc_lens.shear.grid import Grid
from hpc_lens.shear.model import ARCMIN, Spectra
from hpc_lens.shear.simulate import lensing_field


@pytest.mark.parametrize("shape", [(12, 12), (9, 14)])
def test_the_transform_is_unitary(shape):
    grid = Grid(shape, 2.0, Spectra(padding=0))
    shear = np.random.default_rng(0).standard_normal((3, 2, *shape))
    modes = grid.to_modes(shear)
    assert np.sum(modes**2) == pytest.approx(np.sum(shear**2))
    np.testing.assert_allclose(grid.to_shear(modes), shear, atol=1e-12)


def test_tangential_shear_gives_the_mass_that_makes_it():
    y, x = np.indices((96, 96)) - np.array([40.3, 51.6])[:, None, None]
    u = (x**2 + y**2) / (2 * 3.0**2)
    kappa = np.exp(-u)
    gamma = -((1 - kappa) / u - kappa) * np.exp(2j * np.arctan2(y, x))
    grid = Grid((96, 96), 1.0, Spectra())
    modes = grid.to_modes(grid.pad(np.array([[gamma.real, gamma.imag]])))
    e, b = grid.crop(grid.to_convergence(modes))[0]
    assert np.abs(e - e.mean() - kappa + kappa.mean()).max() < 0.02
    assert np.abs(b).max() < 0.02


def test_band_powers_and_leakage_match_fields_that_are_averaged_over_pixels():
    """The fields know nothing of the window: they are drawn finely and averaged in real space."""
    spectra, rng = Spectra(bands=5, padding=0), np.random.default_rng(1)
    grid = Grid((32, 32), mock.PIXEL, spectra)
    bands = Bands(grid, spectra, 2, 1.0)
    fields = (
        lensing_field(mock.fiducial_spectrum, 32, mock.PIXEL, rng, larger=1) for _ in range(60)
    )
    found = np.mean([bands.noiseless(f[:, :2], grid)[bands.reported] for f in fields], axis=0)
    ell, averaging = band_averaging(grid, bands)
    expected = averaging @ mock.fiducial_spectrum(ell)[:, 1, 1]
    error = np.sqrt(2 / (60 * bands.counts[bands.reported]))
    assert np.all(np.abs(found[:, 1, 1] / expected - 1) < 3.5 * error + 0.01)
    assert found[-1, 3, 3] / found[-1, 1, 1] == pytest.approx(bands.leakage[5], rel=0.25)
    assert bands.shape[bands.starts[5] : bands.starts[6]].mean() < 0.8  # so the window matters


@pytest.mark.parametrize("window", [True, False])
def test_a_power_law_has_its_own_value_at_each_bands_multipole(window):
    spectra = Spectra(bands=8, pixel_window=window)
    grid = Grid((40, 56), 3.0, spectra)
    bands = Bands(grid, spectra, 1, 0.6)
    ell, averaging = band_averaging(grid, bands)
    expected = bands.ell[bands.reported] ** spectra.slope
    np.testing.assert_allclose(averaging @ ell**spectra.slope, expected, rtol=2e-4)


@pytest.mark.parametrize(
    "spectra",
    [Spectra(), Spectra(bands=500), Spectra(ell_max=900), Spectra(edges=(400, 900, 2000))],
)
def test_bands_hold_the_modes_between_their_edges(spectra):
    grid = Grid((64, 50), 4.0, spectra)
    bands = Bands(grid, spectra, 2, 0.5)
    assert bands.counts.sum() == grid.ell.size
    assert bands.counts[1:].min() >= 24
    expected = np.histogram(grid.ell, bands.edges * (1 - 1e-9))[0]
    np.testing.assert_array_equal(bands.counts[bands.reported], expected)
    assert bands.edges[-1] <= np.pi / (4.0 * ARCMIN)
    values = np.arange(len(bands.names), dtype=float)
    matrices = np.zeros((len(bands.counts), 4, 4))
    matrices[bands.reported] = bands.unpack(values)
    np.testing.assert_array_equal(bands.pack(matrices), values)
    name = bands.names[int(matrices[bands.reported][1, 1, 2])]
    assert name == "EB.2.1.{:.0f}-{:.0f}".format(*bands.edges[1:3])


@pytest.mark.parametrize(
    ("spectra", "cause"),
    [
        (Spectra(edges=(500, 505, 2000)), "remove an edge"),
        (Spectra(edges=(0, 10, 2000)), "leave 0 modes between ell = 0 and 10.*remove an edge"),
        (Spectra(edges=(0, 100, 2000)), "remove an edge"),
        (Spectra(edges=(100, 2000)), "start them at 0"),
        (Spectra(edges=(500, 9000)), "resolve only 2700"),
        (Spectra(ell_max=100), "higher ell_max"),
    ],
)
def test_bands_that_the_grid_cannot_fill_are_refused(spectra, cause):
    with pytest.raises(InputError, match=cause):
        Bands(Grid((64, 64), 4.0, spectra), spectra, 1, 0.6)
