"""The singular isothermal ellipsoid, LENSTOOL's profile -1.

    kappa = b0 / (2 sqrt((1 - e) x'^2 + (1 + e) y'^2)),  b0 = 4 pi (sigma / c)^2

It is a dPIE with neither core nor cut. The Einstein radius of Kormann, Schneider & Bartelmann
(1994) is b0 / (1 - e^2)^(1/4).
"""

from math import sqrt

from hpc_lens.arrays import Floats
from hpc_lens.jit import inline
from hpc_lens.profiles import dpie
from hpc_lens.profiles.profile import ANGLE, ELLIPTICITY, SIGMA, Profile, X, Y

FAR = 1e14  # arcsec; a cut here changes the deflection at 1000" by 1e-11 of itself


@inline
def constants(p: Floats, d_lens: float, hubble: float) -> tuple[float, ...]:
    # The dPIE's b0 has 6 pi for 4 pi, and its elliptical radius is scaled differently.
    wide, narrow = sqrt(1 + p[2]), sqrt(max(1 - p[2], 1e-12))
    sigma = p[4] * sqrt((wide + narrow) / (3 * wide * narrow))
    row = p[0], p[1], p[2], p[3], sigma, 0.0, FAR
    return dpie.constants(row, d_lens, hubble)  # type: ignore[arg-type]


@inline
def potential(c: tuple[float, ...], x: float, y: float) -> float:
    ax, ay = dpie.field(c, x, y)[:2]
    return (x - c[0]) * ax + (y - c[1]) * ay


PROFILE = Profile(
    "sie", -1, (X, Y, ELLIPTICITY, ANGLE, SIGMA), constants, dpie.field, potential,
    potential_ellipticity=lambda e: 3 * e,
)  # fmt: skip
