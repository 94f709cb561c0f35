"""A point mass, LENSTOOL's profile 7: psi = 4 G M / (c^2 D_lens) ln R."""

from math import log

from hpc_lens.arrays import Floats
from hpc_lens.jit import inline
from hpc_lens.profiles.profile import ARCSEC, GRAVITY, LIGHT_SPEED, Field, Parameter, Profile, X, Y
from hpc_lens.profiles.stretch import radius, stretched_field


@inline
def constants(p: Floats, d_lens: float, hubble: float) -> tuple[float, ...]:
    einstein2 = 4e12 * GRAVITY * (ARCSEC / LIGHT_SPEED) ** 2 * p[2] / d_lens
    return p[0], p[1], 1.0, 1.0, 0.0, einstein2


@inline
def field(c: tuple[float, ...], x: float, y: float) -> Field:
    r = radius(c, x, y)
    return stretched_field(c, x, y, r, c[5] / r, -c[5] / (r * r))


@inline
def potential(c: tuple[float, ...], x: float, y: float) -> float:
    return c[5] * log(radius(c, x, y))


MASS = Parameter("mass", "1e12 solMass", "masse", low=0.0, aliases=("mass", "m200", "virial_mass"))

PROFILE = Profile("point", 7, (X, Y, MASS), constants, field, potential)
