"""From aperture-averaged velocity dispersions to LENSTOOL's fiducial ones.

Bergamini et al. (2021), Eqs. 17-18: sigma = c_p sigma_LT, for isotropic orbits and light that
follows the dPIE's mass. The inner integral of Eq. 18 starts at R'. Swapping the order of
integration leaves one integral, which depends on r_core / R and r_cut / R alone.
"""

from functools import cache

import numpy as np
from scipy.linalg import solve_banded

from hpc_lens.arrays import Floats
from hpc_lens.jit import inline

# The table's nodes in ln(r / R). Beyond them, c_p has reached its limit to within 1e-4.
FIRST, SPACING, NODES = -15.0, 0.3, 90


def projection_squared(core: Floats, cut: Floats) -> Floats:
    """c_p^2 for unequal radii, in units of the aperture's."""
    # In ln r the weight has a kink at the aperture's edge, so each side has its own nodes.
    nodes, weights = np.polynomial.legendre.leggauss(64)
    t = (1 + nodes) / 2
    ln_r, step = np.append(-20 * t**2, 22 * t**2), np.append(20 * t * weights, 22 * t * weights)
    r = np.exp(ln_r)
    outside = np.sqrt(np.maximum(r * r - 1, 0))
    # (r^3 - outside^3) / 3, in a form that does not cancel.
    weight = np.where(r < 1, r**3, (r * r + r * outside + outside**2) / (r + outside)) / 3

    def mass_deficit(radius: Floats) -> Floats:
        """r - radius atan(r / radius)."""
        x = r / radius
        return r * np.where(x < 1e-2, x**2 / 3 - x**4 / 5 + x**6 / 7, 1 - np.arctan(x) / x)

    c, k = np.asarray(core)[..., None], np.asarray(cut)[..., None]
    # r_cut atan(r / r_cut) - r_core atan(r / r_core), which cancels in another place in each form.
    mass = np.where(
        r < np.minimum(c, k),
        mass_deficit(c) - mass_deficit(k),
        k * np.arctan(r / k) - c * np.arctan(r / c),
    )
    integral = (mass / ((1 + (r / c) ** 2) * (1 + (r / k) ** 2))) @ (weight * step / r)
    light = 1 / (np.hypot(core, 1) + core) - 1 / (np.hypot(cut, 1) + cut)
    return np.asarray(6 / np.pi * (core + cut) / (core**2 * cut) * integral / light)


@cache
def spline_table() -> Floats:
    """Cubic B-spline coefficients of -ln c_p, over ln(r_core / R) and ln(r_cut / R)."""
    radii = np.exp(FIRST + SPACING * np.arange(NODES))
    table = -np.log(projection_squared(radii[:, None] * (1 + 1e-6), radii[None, :])) / 2
    bands = np.tile([[1 / 6], [4 / 6], [1 / 6]], NODES)
    bands[1, [0, -1]], bands[0, 1], bands[2, -2] = 1, 0, 0  # no curvature at the ends
    return np.ascontiguousarray(solve_banded((1, 1), bands, solve_banded((1, 1), bands, table).T).T)


@inline
def _basis(ln_r: float) -> tuple[int, tuple[float, ...], tuple[float, ...]]:
    """The first node that matters, and the four B-splines with their slopes."""
    place = (ln_r - FIRST) / SPACING
    inside = 1 < place < NODES - 2
    if not inside:
        place = NODES - 2.000001 if place > 1 else 1.0
    node = int(place)
    t = place - node
    s, scale = 1 - t, inside / SPACING
    return (
        node - 1,
        (s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6),
        (
            -s * s / 2 * scale,
            t * (1.5 * t - 2) * scale,
            s * (2 - 1.5 * s) * scale,
            t * t / 2 * scale,
        ),
    )


@inline
def deprojection(table: Floats, ln_core: float, ln_cut: float) -> tuple[float, float, float]:
    """-ln c_p, and its derivatives by ln(r_core / R) and ln(r_cut / R)."""
    i, a, da = _basis(ln_core)
    j, b, db = _basis(ln_cut)
    value = by_core = by_cut = 0.0
    for m in range(4):
        t0, t1, t2, t3 = (
            table[i + m, j],
            table[i + m, j + 1],
            table[i + m, j + 2],
            table[i + m, j + 3],
        )
        row = t0 * b[0] + t1 * b[1] + t2 * b[2] + t3 * b[3]
        value, by_core = value + a[m] * row, by_core + da[m] * row
        by_cut += a[m] * (t0 * db[0] + t1 * db[1] + t2 * db[2] + t3 * db[3])
    return value, by_core, by_cut
