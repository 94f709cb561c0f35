"""What a mass profile declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, pi

import numpy as np

from hpc_lens.arrays import Floats

ARCSEC = 648000 / pi
"""Arcsec in a radian."""

LIGHT_SPEED = 299792.458
"""km/s."""

GRAVITY = 4.300917270e-9
"""Newton's constant in Mpc (km/s)^2 per solar mass."""

Field = tuple[float, float, float, float, float]
"""The potential's derivatives by x, y, xx, yy and xy."""


@dataclass(frozen=True)
class Parameter:
    name: str
    unit: str
    lenstool: str
    """Its keyword in a LENSTOOL potential block."""
    low: float = -inf
    high: float = inf
    period: float = 0.0
    default: float | None = None
    """None means that a model must give it."""
    aliases: tuple[str, ...] = ()
    """Other spellings of its LENSTOOL keyword."""

    @property
    def keywords(self) -> tuple[str, ...]:
        return self.lenstool, *self.aliases


X = Parameter("x", "arcsec", "x_centre", default=0.0)
Y = Parameter("y", "arcsec", "y_centre", default=0.0)
ELLIPTICITY = Parameter(
    "ellipticity", "", "ellipticite", low=0.0, high=1.0, default=0.0, aliases=("ellipticity",)
)
ANGLE = Parameter("angle", "deg", "angle_pos", period=180.0, default=0.0)
SIGMA = Parameter("sigma", "km/s", "v_disp", low=0.0)


@dataclass(frozen=True, eq=False)
class Profile:
    """A lensing potential for D_ls / D_s = 1, in arcsec^2.

    The functions are compiled with `hpc_lens.jit.inline`. `constants(p, d_lens, hubble)` turns a
    row of parameters, the angular diameter distance in Mpc and H(z) at the lens in km/s/Mpc into a
    tuple `c` of floats. The others take that tuple and a position in the lens plane.
    """

    name: str
    lenstool: int | None
    """LENSTOOL's `profil` number."""
    parameters: tuple[Parameter, ...]
    constants: Callable[[Floats, float, float], tuple[float, ...]]
    field: Callable[[tuple[float, ...], float, float], Field]
    potential: Callable[[tuple[float, ...], float, float], float]
    slopes: Callable[..., tuple[float, ...]] | None = None
    """`slopes(c, x, y, vx, vy)`: the derivatives of v . deflection by each parameter.
    Without it, the engine takes central differences of `field`."""
    circular: Profile | None = None
    """A faster form, for components whose position is fixed and whose ellipticity is zero."""
    forms: tuple[Profile, ...] = ()
    """The same mass under other parameters, in the order in which LENSTOOL prefers them."""
    reduce: Callable[[Floats, float, float], tuple[float, ...]] | None = None
    """For one of those forms: called like `constants`, it gives the main form's parameters."""
    neutral: Mapping[str, tuple[float, ...]] | None = None
    """LENSTOOL keywords that make this another profile, unless they have one of these values."""
    potential_ellipticity: Callable[[float], float] | None = None
    """The ellipticity that LENSTOOL makes of an `ellip_pot`."""

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @cached_property
    def size(self) -> int:
        """How many constants it derives."""
        return len(self.constants(np.linspace(0.4, 0.6, len(self.parameters)), 1000.0, 70.0))
