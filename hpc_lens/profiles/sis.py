"""The singular isothermal sphere, LENSTOOL's profile 0: psi = 4 pi (sigma / c)^2 R."""

from hpc_lens.arrays import Floats
from hpc_lens.jit import inline
from hpc_lens.profiles.profile import SIGMA, Profile, X, Y
from hpc_lens.profiles.pseudo_sie import B0_PER_SIGMA2, field, potential


@inline
def constants(p: Floats, d_lens: float, hubble: float) -> tuple[float, ...]:
    return p[0], p[1], 1.0, 1.0, 0.0, B0_PER_SIGMA2 * p[2] ** 2


PROFILE = Profile("sis", 0, (X, Y, SIGMA), constants, field, potential)
