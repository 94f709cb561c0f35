"""A uniform sheet about a centre, LENSTOOL's profile 9.

    psi = kappa R^2 / 2,  kappa = 2 pi G D_lens pmass / c^2

So `pmass` is twice the surface density. `shear` has a sheet that is given by its convergence.
"""

from math import pi

from hpc_lens.arrays import Floats
from hpc_lens.jit import inline
from hpc_lens.profiles.profile import GRAVITY, LIGHT_SPEED, Field, Parameter, Profile, X, Y

GRAM_PER_CM2 = 4.788452e15  # solar masses per Mpc^2


@inline
def constants(p: Floats, d_lens: float, hubble: float) -> tuple[float, ...]:
    return p[0], p[1], 2 * pi * GRAVITY * GRAM_PER_CM2 / LIGHT_SPEED**2 * d_lens * p[2]


@inline
def field(c: tuple[float, ...], x: float, y: float) -> Field:
    return c[2] * (x - c[0]), c[2] * (y - c[1]), c[2], c[2], 0.0


@inline
def potential(c: tuple[float, ...], x: float, y: float) -> float:
    return c[2] * ((x - c[0]) ** 2 + (y - c[1]) ** 2) / 2


PROFILE = Profile(
    "sheet", 9, (X, Y, Parameter("pmass", "g/cm2", "pmass")), constants, field, potential
)
