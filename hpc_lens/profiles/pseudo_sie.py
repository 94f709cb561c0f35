"""An isothermal lens with its ellipticity in the potential, LENSTOOL's profile 1.

    psi = b0 sqrt((1 - e / 3) x'^2 + (1 + e / 3) y'^2),  b0 = 4 pi (sigma / c)^2

Its mass has ellipticity e only while e is small. `sie` is the lens whose mass is elliptical.
"""

from math import pi

from hpc_lens.arrays import Floats
from hpc_lens.jit import inline
from hpc_lens.profiles.profile import (
    ANGLE,
    ARCSEC,
    ELLIPTICITY,
    LIGHT_SPEED,
    SIGMA,
    Field,
    Profile,
    X,
    Y,
)
from hpc_lens.profiles.stretch import radius, stretch, stretched_field

B0_PER_SIGMA2 = 4 * pi * ARCSEC / LIGHT_SPEED**2


@inline
def constants(p: Floats, d_lens: float, hubble: float) -> tuple[float, ...]:
    x, y, xx, yy, xy = stretch(p[0], p[1], p[2] / 3, p[3])
    return x, y, xx, yy, xy, B0_PER_SIGMA2 * p[4] ** 2


@inline
def field(c: tuple[float, ...], x: float, y: float) -> Field:
    return stretched_field(c, x, y, radius(c, x, y), c[5], 0.0)


@inline
def potential(c: tuple[float, ...], x: float, y: float) -> float:
    return c[5] * radius(c, x, y)


PROFILE = Profile(
    "pseudo_sie", 1, (X, Y, ELLIPTICITY, ANGLE, SIGMA), constants, field, potential,
    potential_ellipticity=lambda e: 3 * e,
)  # fmt: skip
