"""External shear and a mass sheet, LENSTOOL's profile 14.

psi = kappa (x^2 + y^2) / 2 + gamma (x'^2 - y'^2) / 2,  with x' along `angle`
"""

from math import cos, radians, sin

from hpc_lens.arrays import Floats
from hpc_lens.jit import inline
from hpc_lens.profiles.profile import ANGLE, Field, Parameter, Profile


@inline
def constants(p: Floats, d_lens: float, hubble: float) -> tuple[float, ...]:
    gamma1, gamma2 = p[0] * cos(radians(2 * p[1])), p[0] * sin(radians(2 * p[1]))
    return p[2] + gamma1, p[2] - gamma1, gamma2


@inline
def field(c: tuple[float, ...], x: float, y: float) -> Field:
    return c[0] * x + c[2] * y, c[2] * x + c[1] * y, c[0], c[1], c[2]


@inline
def potential(c: tuple[float, ...], x: float, y: float) -> float:
    return (c[0] * x * x + c[1] * y * y) / 2 + c[2] * x * y


PARAMETERS = (
    Parameter("gamma", "", "gamma", default=0.0),
    ANGLE,
    Parameter("kappa", "", "kappa", default=0.0),
)

PROFILE = Profile("shear", 14, PARAMETERS, constants, field, potential)
