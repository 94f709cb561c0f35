"""A mock survey like the paper's: two redshift bins on 128 x 128 pixels, over 10 degrees."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import erfc

from hpc_lens.arrays import Floats
from hpc_lens.shear.model import ShearModel, Spectra
from hpc_lens.shear.simulate import Spectrum, lensing_field, observe, star_mask

COSMOLOGY = {"omega_m": 0.3, "s8": 0.8, "w": -1.0, "a_ia": 0.0}
PIXEL = 600 / 128
"""Arcmin."""
DENSITY = 15.0
"""Galaxies per square arcmin in each bin."""
SHAPE_NOISE = 0.3
"""Per component."""
SPLIT = 0.9
"""The photometric redshift between the two bins."""
PHOTO_Z_ERROR = 0.05

Z = np.linspace(0, 3, 151)
ALL_GALAXIES = Z**2 * np.exp(-((Z / 0.64) ** 1.5))
_NEAR = erfc((Z - SPLIT) / (np.sqrt(2) * PHOTO_Z_ERROR * (1 + Z))) / 2
DNDZ = np.stack([_NEAR, 1 - _NEAR]) * ALL_GALAXIES

# log10 C_ell of bins 1 x 1, 1 x 2 and 2 x 2 for COSMOLOGY and DNDZ, as pyccl gives them, so that
# mocks need no extra.
_LOG_ELL = np.linspace(1, 5, 17)
# fmt: off
_LOG_POWER = [
    [-7.6954, -7.8167, -8.0212, -8.2857, -8.6008, -8.9333, -9.2436, -9.5334, -9.8362,
     -10.1852, -10.5969, -11.0703, -11.5914, -12.1426, -12.7102, -13.2858, -13.8654],
    [-7.5432, -7.6332, -7.8105, -8.0575, -8.3568, -8.6950, -9.0197, -9.3178, -9.6138,
     -9.9441, -10.3324, -10.7845, -11.2909, -11.8346, -12.3996, -12.9756, -13.5567],
    [-7.3262, -7.3652, -7.4890, -7.6984, -7.9663, -8.2929, -8.6379, -8.9631, -9.2658,
     -9.5770, -9.9292, -10.3398, -10.8104, -11.3307, -11.8847, -12.4579, -13.0410],
]
# fmt: on


class Mock(NamedTuple):
    model: ShearModel
    truth: Floats
    """(bins, 3, ny, nx): the noiseless gamma_1, gamma_2 and kappa."""


def fiducial_spectrum(ell: Floats) -> Floats:
    """(ell, 2, 2): the E-mode spectra of the mock's cosmology."""
    spline = CubicSpline(_LOG_ELL, _LOG_POWER, axis=1, bc_type="natural")
    return 10 ** spline(np.log10(ell)).T[:, [[0, 1], [1, 2]]]


def survey(
    seed: int,
    spectra: Spectra | None = None,
    *,
    side: int = 128,
    pixel: float = PIXEL,
    density: float = DENSITY,
    spectrum: Spectrum = fiducial_spectrum,
) -> Mock:
    """Masked maps with Poisson galaxy counts: a cut-out, or periodic if there is no padding."""
    spectra = spectra or Spectra()
    rng = np.random.default_rng(seed)
    finer = 4 if side <= 128 else 2
    truth = lensing_field(
        spectrum, side, pixel, rng, finer=finer, larger=2 if spectra.padding else 1
    )
    counts = rng.poisson(density * pixel**2, (len(truth), side, side)) * ~star_mask(side, 0.15, rng)
    noise = np.where(counts, SHAPE_NOISE**2 / np.maximum(counts, 1), np.inf)
    model = ShearModel(observe(truth[:, :2], noise, rng), noise, pixel, spectra=spectra)
    return Mock(model, truth)
