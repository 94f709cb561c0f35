"""Lensing and intrinsic-alignment spectra from pyccl, in the Limber approximation."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.errors import InputError
from hpc_lens.shear.model import Theory


class Parameter(NamedTuple):
    default: float | tuple[float, float]
    """A fixed value, or the bounds of a uniform prior."""
    limits: tuple[float, float]
    """Where the spectra can be computed."""


PARAMETERS = {
    "omega_m": Parameter((0.15, 0.55), (0.08, 0.95)),
    "s8": Parameter((0.5, 1.1), (0.2, 1.5)),
    "w": Parameter(-1.0, (-3.0, -1 / 3)),
    "h": Parameter(0.68, (0.4, 1.0)),
    "n_s": Parameter(0.965, (0.7, 1.3)),
    "omega_b": Parameter(0.049, (0.01, 0.075)),
    "a_ia": Parameter(0.0, (-20.0, 20.0)),
    "eta_ia": Parameter(0.0, (-6.0, 6.0)),
}
ALIGNMENT_PIVOT = 0.62
"""The alignment amplitude is a_ia ((1 + z) / (1 + this))^eta_ia."""

# pyccl's own grids are finer than lensing needs: these are three times faster, and agree to 0.02%.
_SPLINES = {
    "A_SPLINE_MINLOG": 0.01,
    "A_SPLINE_NA": 30,
    "A_SPLINE_NLOG": 12,
    "A_SPLINE_NA_PK": 12,
    "A_SPLINE_NLOG_PK": 2,
    "N_K": 30,
    "DLOGK_INTEGRATION": 0.05,
}


def require_pyccl() -> Any:
    try:
        import pyccl
    except ImportError:
        raise InputError(
            "cosmology needs pyccl: install the extra with `pip install 'hpc-lens[cosmology]'`"
        ) from None
    return pyccl


@contextmanager
def _coarse_splines(ccl: Any) -> Iterator[None]:
    before = {name: ccl.spline_params[name] for name in _SPLINES}
    try:
        for name, value in _SPLINES.items():
            ccl.spline_params[name] = value
        yield
    finally:
        for name, value in before.items():
            ccl.spline_params[name] = value


def spectrum_terms(
    theory: Theory, z: Floats, dndz: Floats, ell: Floats, values: Mapping[str, float]
) -> Floats:
    """(3, ell, bins, bins): GG, GI + IG and II, the coefficients of 1, a_ia and a_ia^2."""
    ccl = require_pyccl()
    v = {**theory.fixed, **values}
    amplitude = z, ((1 + z) / (1 + ALIGNMENT_PIVOT)) ** v["eta_ia"]
    terms = np.zeros((3, len(ell), len(dndz), len(dndz)))
    try:
        with _coarse_splines(ccl):
            cosmology = ccl.Cosmology(
                Omega_c=v["omega_m"] - v["omega_b"],
                Omega_b=v["omega_b"],
                h=v["h"],
                n_s=v["n_s"],
                sigma8=v["s8"] / np.sqrt(v["omega_m"] / 0.3),
                w0=v["w"],
                transfer_function=theory.transfer,
            )
            cosmology.compute_nonlin_power()
            matter = cosmology.get_nonlin_power()
            aligned = cosmology.get_linear_power() if theory.alignments == "linear" else matter
            lensed = [ccl.WeakLensingTracer(cosmology, dndz=(z, n)) for n in dndz]
            shapes = [
                ccl.WeakLensingTracer(cosmology, dndz=(z, n), has_shear=False, ia_bias=amplitude)
                for n in dndz
                if theory.fixed.get("a_ia") != 0
            ]

            def project(first: Any, second: Any, power: Any) -> Floats:
                return ccl.angular_cl(
                    cosmology,
                    first,
                    second,
                    ell,
                    p_of_k_a=power,
                    limber_integration_method="spline",
                )

            for i, j in combinations_with_replacement(range(len(dndz)), 2):
                terms[0, :, i, j] = project(lensed[i], lensed[j], matter)
                if shapes:
                    terms[1, :, i, j] = project(lensed[i], shapes[j], aligned)
                    terms[1, :, i, j] += project(shapes[i], lensed[j], aligned)
                    terms[2, :, i, j] = project(shapes[i], shapes[j], aligned)
                terms[:, :, j, i] = terms[:, :, i, j]
    except ModuleNotFoundError as error:
        raise InputError(f'transfer = "{theory.transfer}" needs the package {error.name}') from None
    except ccl.CCLError as error:
        place = ", ".join(f"{name} = {value:.3g}" for name, value in values.items())
        raise InputError(f"pyccl fails at {place}: narrow the priors ({error})") from None
    return terms
