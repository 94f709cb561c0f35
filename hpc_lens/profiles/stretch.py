"""A circular potential psi(u) stretched into an elliptical one (Golse & Kneib 2002).

    u^2 = (1 - e) x'^2 + (1 + e) y'^2 = d . M d,  with x' along `angle` and d from the centre

A profile's constants start with the five that `stretch` gives.
"""

from math import cos, radians, sin, sqrt

from hpc_lens.jit import inline
from hpc_lens.profiles.profile import Field

LEAST_RADIUS = 1e-9  # arcsec; keeps the centre finite


@inline
def stretch(x: float, y: float, e: float, angle: float) -> tuple[float, ...]:
    """The centre, then M's xx, yy and xy."""
    e1, e2 = e * cos(radians(2 * angle)), e * sin(radians(2 * angle))
    return x, y, 1 - e1, 1 + e1, -e2


@inline
def radius(c: tuple[float, ...], x: float, y: float) -> float:
    x, y = x - c[0], y - c[1]
    return sqrt(c[2] * x * x + c[3] * y * y + 2 * c[4] * x * y + LEAST_RADIUS**2)


@inline
def stretched_field(
    c: tuple[float, ...], x: float, y: float, u: float, first: float, second: float
) -> Field:
    """The field at radius u, from the first and second derivatives of psi(u)."""
    x, y = x - c[0], y - c[1]
    wx, wy = c[2] * x + c[4] * y, c[4] * x + c[3] * y
    a = first / u
    b = (second - a) / (u * u)
    return a * wx, a * wy, a * c[2] + b * wx * wx, a * c[3] + b * wy * wy, a * c[4] + b * wx * wy
