"""The Navarro-Frenk-White halo with its ellipticity in the potential, LENSTOOL's profile 12.

With t = u / r_scale, u as in `stretch`, and F = atan(sqrt(t^2 - 1)) / sqrt(t^2 - 1),

    psi = b0 r_scale [ln^2(t / 2) + (t^2 - 1) F^2] / 2       (Golse & Kneib 2002)
    b0 = 6 pi (sigma / c)^2,  sigma^2 = 8 G rho_s r_s^2 / 3

Its other forms take any two of concentration, r_scale and either r200 or M200, where the mean
density is 200 times the critical one at the lens.
"""

from collections.abc import Callable
from math import atan, log, log1p, pi, sqrt

from hpc_lens.arrays import Floats
from hpc_lens.jit import inline
from hpc_lens.profiles.dpie import B0_PER_SIGMA2
from hpc_lens.profiles.profile import (
    ANGLE,
    ARCSEC,
    ELLIPTICITY,
    GRAVITY,
    SIGMA,
    Field,
    Parameter,
    Profile,
    X,
    Y,
)
from hpc_lens.profiles.stretch import LEAST_RADIUS, radius, stretch, stretched_field

Row = tuple[float, ...]


@inline
def constants(p: Floats, d_lens: float, hubble: float) -> Row:
    x, y, xx, yy, xy = stretch(p[0], p[1], p[2], p[3])
    return x, y, xx, yy, xy, B0_PER_SIGMA2 * p[4] ** 2, max(p[5], LEAST_RADIUS)


@inline
def _shape(t: float) -> tuple[float, float, float]:
    """F, the projected density (1 - F) / (t^2 - 1), and the projected mass ln(t / 2) + F."""
    d = t * t - 1
    if abs(d) < 0.01:
        f = 1 / 3 - d * (1 / 5 - d * (1 / 7 - d * (1 / 9 - d * (1 / 11 - d * (1 / 13 - d / 15)))))
        return 1 - d * f, f, log(t / 2) + 1 - d * f
    s = sqrt(abs(d))
    if d > 0:
        arc = atan(s) / s
        return arc, (1 - arc) / d, log(t / 2) + arc
    # Written so that nothing cancels near the centre.
    log_t, gap = log(t / 2), t * t / (1 + s)
    log_s = log1p(-gap / 2)
    arc = (log_s - log_t) / s
    return arc, (1 - arc) / d, (log_s - log_t * gap) / s


@inline
def field(c: Row, x: float, y: float) -> Field:
    u = radius(c, x, y)
    _, density, mass = _shape(u / c[6])
    first = c[5] * c[6] * mass / u
    return stretched_field(c, x, y, u, first, c[5] * density / c[6] - first / u)


@inline
def potential(c: Row, x: float, y: float) -> float:
    t = radius(c, x, y) / c[6]
    return c[5] * c[6] * (log(t / 2) ** 2 + (t * t - 1) * _shape(t)[0] ** 2) / 2


@inline
def _main_row(p: Floats, d_lens: float, hubble: float, c: float, r_scale: float) -> Row:
    contrast = 200 / 3 * c**3 / (log1p(c) - c / (1 + c))
    sigma = r_scale / ARCSEC * d_lens * hubble * sqrt(contrast / pi)
    return p[0], p[1], p[2], p[3], sigma, r_scale


@inline
def _r200(m200: float, d_lens: float, hubble: float) -> float:
    return (GRAVITY * m200 / (100 * hubble**2)) ** (1 / 3) / d_lens * ARCSEC


@inline
def _from_c_m200(p: Floats, d_lens: float, hubble: float) -> Row:
    return _main_row(p, d_lens, hubble, p[4], _r200(p[5], d_lens, hubble) / p[4])


@inline
def _from_c_r200(p: Floats, d_lens: float, hubble: float) -> Row:
    return _main_row(p, d_lens, hubble, p[4], p[5] / p[4])


@inline
def _from_c_rs(p: Floats, d_lens: float, hubble: float) -> Row:
    return _main_row(p, d_lens, hubble, p[4], p[5])


@inline
def _from_rs_m200(p: Floats, d_lens: float, hubble: float) -> Row:
    return _main_row(p, d_lens, hubble, _r200(p[5], d_lens, hubble) / p[4], p[4])


@inline
def _from_rs_r200(p: Floats, d_lens: float, hubble: float) -> Row:
    return _main_row(p, d_lens, hubble, p[5] / p[4], p[4])


@inline
def _from_m200(p: Floats, d_lens: float, hubble: float) -> Row:
    c = 10**0.83 * (p[4] / 1e12) ** -0.098  # Maccio, Dutton & van den Bosch (2008), as in LENSTOOL
    return _main_row(p, d_lens, hubble, c, _r200(p[4], d_lens, hubble) / c)


R_SCALE = Parameter("r_scale", "arcsec", "scale_radius", low=0.0, aliases=("core_radius",))
R200 = Parameter("r200", "arcsec", "r200", low=0.0, aliases=("virial_radius", "cut_radius"))
M200 = Parameter("m200", "solMass", "m200", low=0.0, aliases=("masse", "mass", "virial_mass"))
CONCENTRATION = Parameter("concentration", "", "concentration", low=0.0, aliases=("c", "beta"))

# The inner slope: LENSTOOL takes both 0 and 1 to mean a plain NFW.
NEUTRAL = dict.fromkeys(("alpha", "exponent", "exposant", "n"), (0.0, 1.0))


def _form(name: str, reduce: Callable[[Floats, float, float], Row], *own: Parameter) -> Profile:
    @inline
    def reduced_constants(p: Floats, d_lens: float, hubble: float) -> Row:
        return constants(reduce(p, d_lens, hubble), d_lens, hubble)  # type: ignore[arg-type]

    return Profile(
        name, 12, (X, Y, ELLIPTICITY, ANGLE, *own), reduced_constants, field, potential,
        reduce=reduce, neutral=NEUTRAL, potential_ellipticity=lambda e: 3 * e,
    )  # fmt: skip


PROFILE = Profile(
    "nfw", 12, (X, Y, ELLIPTICITY, ANGLE, SIGMA, R_SCALE), constants, field, potential,
    neutral=NEUTRAL, potential_ellipticity=lambda e: 3 * e,
    forms=(
        _form("nfw_c_m200", _from_c_m200, CONCENTRATION, M200),
        _form("nfw_c_r200", _from_c_r200, CONCENTRATION, R200),
        _form("nfw_c_rs", _from_c_rs, CONCENTRATION, R_SCALE),
        _form("nfw_rs_m200", _from_rs_m200, R_SCALE, M200),
        _form("nfw_rs_r200", _from_rs_r200, R_SCALE, R200),
        _form("nfw_m200", _from_m200, M200),
    ),
)  # fmt: skip
