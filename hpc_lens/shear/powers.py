"""Compiled updates of the band powers.

The prior is prod_i C_ii^-alpha on positive definite matrices whose diagonal is under a ceiling.
alpha = (p - 1) / 2 is flat in the auto-powers with uniform correlations; alpha = 0 is flat.
Only the leading `rank` rows and columns of a band's matrix are free.
"""

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.jit import inline, kernel
from hpc_lens.shear.matrices import (
    cholesky,
    corner,
    invert,
    invert_lower,
    log_correlation,
    multiply,
    transpose,
)

WINDOW = 7.0
"""The width of a slice sampler's first interval, in standard deviations of the likelihood."""
SHRINKS = 60

Pair = tuple[float, float, float]
"""A symmetric 2 x 2 matrix: its 00, 01 and 11 elements."""


@inline
def _form(matrix: Floats, vectors: Floats, images: Floats) -> Pair:
    """U^T M U for the two rows U of `vectors`, leaving M U in `images`."""
    uu = uv = vv = 0.0
    for i in range(len(matrix)):
        first = second = 0.0
        for j in range(len(matrix)):
            first += matrix[i, j] * vectors[0, j]
            second += matrix[i, j] * vectors[1, j]
        images[0, i], images[1, i] = first, second
        uu += vectors[0, i] * first
        uv += vectors[0, i] * second
        vv += vectors[1, i] * second
    return uu, uv, vv


@inline
def _woodbury(m: Pair, g: Pair) -> tuple[float, Pair]:
    """det(I + M G) and (I + M G)^-1 M, which update a determinant and an inverse by U M U^T."""
    det_m = m[0] * m[2] - m[1] * m[1]
    det = 1 + m[0] * g[0] + 2 * m[1] * g[1] + m[2] * g[2] + det_m * (g[0] * g[2] - g[1] * g[1])
    scale = 1 / det
    k = (m[0] + det_m * g[2]) * scale, (m[1] - det_m * g[1]) * scale, (m[2] + det_m * g[0]) * scale
    return det, k


@inline
def _element(m: Pair, vectors: Floats, i: int, j: int) -> float:
    """Element (i, j) of U M U^T."""
    first = m[0] * vectors[0, i] + m[1] * vectors[1, i]
    second = m[1] * vectors[0, i] + m[2] * vectors[1, i]
    return first * vectors[0, j] + second * vectors[1, j]


@inline
def _add(matrix: Floats, sign: float, m: Pair, vectors: Floats) -> None:
    for i in range(len(matrix)):
        for j in range(i + 1):
            matrix[i, j] += sign * _element(m, vectors, i, j)
            matrix[j, i] = matrix[i, j]


@kernel
def _slice_band(
    power: Floats,
    scatter: Floats,
    count: float,
    alpha: float,
    ceiling: Floats,
    rng: np.random.Generator,
) -> None:
    """Slice-sample C along rank-two paths, under prior(C) |C + I|^(-n/2) exp(-tr (C + I)^-1 S / 2).

    The first pass moves each element in the basis that whitens S, which suits strong and
    correlated signals. The second moves each auto-power at fixed correlations, and each
    cross-power, which suits the prior and the edge of the positive cone. Directions and widths
    depend on S alone, as reversibility demands.
    """
    p = len(power)
    precision, total = invert(power, 0.0), invert(power, 1.0)
    basis = cholesky(scatter, count * 1e-3)
    vectors, by_precision, by_total = np.empty((2, p)), np.empty((2, p)), np.empty((2, p))
    spare = np.empty((2, p))
    for move in range(2 * p * p):
        plain, i, j = move >= p * p, move // p % p, move % p
        if j > i:
            continue
        scaling = plain and i == j
        for k in range(p):
            vectors[0, k] = 1.0 * (k == i) if plain else basis[k, i]
            vectors[1, k] = power[k, i] if scaling else 1.0 * (k == j) if plain else basis[k, j]
        width = WINDOW / count**1.5
        if plain:
            width *= np.sqrt(max(scatter[i, i], count) * max(scatter[j, j], count))
        width *= np.sqrt(2.0) if scaling else np.sqrt(0.5) if i == j else 1.0
        low = -width * rng.random()
        high = low + width
        cone = _form(precision, vectors, by_precision)
        g = _form(total, vectors, by_total)
        h = _form(scatter, by_total, spare)
        if scaling:
            low = max(low, -power[i, i])
        else:  # C + x (u v^T + v u^T) is positive definite between the roots of its determinant
            reach = np.sqrt(abs(cone[0] * cone[2]))
            low = max(low, -1 / (reach + cone[1])) if reach + cone[1] > 0 else low
            high = min(high, 1 / (reach - cone[1])) if reach - cone[1] > 0 else high

        level = -rng.standard_exponential()
        for _ in range(SHRINKS):
            x = low + (high - low) * rng.random()
            m = 0.0, x, 0.0
            if scaling:  # multiply row and column i by 1 + stretch
                stretch = np.sqrt(1 + x / power[i, i]) - 1
                m = stretch * stretch * power[i, i], stretch, 0.0
            det, k_total = _woodbury(m, g)
            trace = k_total[0] * h[0] + 2 * k_total[1] * h[1] + k_total[2] * h[2]
            log_p = 0.5 * (trace - count * np.log(det))
            growth = 1.0
            for k in range(p):
                diagonal = power[k, k] + _element(m, vectors, k, k)
                growth *= diagonal / power[k, k] if 0 < diagonal < ceiling[k] else np.nan
            exponent = (p - 1) / 2 - alpha if scaling else -alpha  # with the scaling's Jacobian
            if growth != 1 and (exponent != 0 or np.isnan(growth)):
                log_p += exponent * np.log(growth)
            if log_p > level:
                _add(power, 1.0, m, vectors)
                _add(total, -1.0, k_total, by_total)
                _add(precision, -1.0, _woodbury(m, cone)[1], by_precision)
                break
            if x < 0:
                low = x
            else:
                high = x


@kernel
def _keep(power: Floats, block: Floats, ceiling: Floats) -> None:
    """Store a band's new block, unless rounding has carried it out of the prior's support."""
    for i in range(len(block)):
        if not block[i, i] < ceiling[i]:
            return
    if log_correlation(block) > -np.inf:
        for i in range(len(block)):
            for j in range(len(block)):
                power[i, j] = block[i, j]


@kernel
def slice_powers(
    powers: Floats,
    scatter: Floats,
    counts: Floats,
    ranks: Ints,
    flat: bool,
    ceilings: Floats,
    rng: np.random.Generator,
) -> None:
    """Update every band under p(C | u), with the signal integrated out."""
    for band in range(len(powers)):
        p = ranks[band]
        if p:
            block, own = corner(powers[band], p), corner(scatter[band], p)
            alpha = 0.0 if flat else (p - 1) / 2
            _slice_band(block, own, counts[band], alpha, ceilings[band], rng)
            _keep(powers[band], block, ceilings[band])


@kernel
def wishart_powers(
    powers: Floats,
    scatter: Floats,
    counts: Floats,
    ranks: Ints,
    flat: bool,
    ceilings: Floats,
    rng: np.random.Generator,
) -> None:
    """Draw every band from p(C | s), the paper's inverse-Wishart step.

    For the prior |C|^-alpha the draw is exact. prod C_ii^-alpha is that times |R|^alpha, with R
    the correlation matrix, and a Metropolis test supplies this factor.
    """
    for band in range(len(powers)):
        p = ranks[band]
        alpha = 0.0 if flat else (p - 1) / 2
        root = cholesky(corner(scatter[band], p), 0.0)
        for _ in range(1 if flat else 3):
            bartlett = np.zeros((p, p))
            for i in range(p):
                bartlett[i, i] = np.sqrt(rng.chisquare(counts[band] + 2 * alpha - p - 1 - i))
                for j in range(i):
                    bartlett[i, j] = rng.standard_normal()
            factor = multiply(root, transpose(invert_lower(bartlett)))
            block = multiply(factor, transpose(factor))
            gain = log_correlation(block) - log_correlation(corner(powers[band], p))
            if alpha * gain > -rng.standard_exponential():
                _keep(powers[band], block, ceilings[band])
