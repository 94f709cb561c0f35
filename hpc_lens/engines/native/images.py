"""The lens equation for observed images, and the adjoint of its solution.

Each source is a mean of its back-traced images, with matrix weights Q: the identity (barycentre),
|magnification| (weighted), or M^T C^-1 M for magnification matrix M and position covariance C
(marginalised). The last is where the likelihood peaks when the lens is linear across an image's
offset, and there the integral over the source is the peak times 2 pi / sqrt(det sum Q).
"""

from math import log, pi, sqrt
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.engines.native.matrices import (
    Matrix,
    add,
    apply,
    det,
    dot,
    inverse,
    load,
    product,
    scale,
    store,
    transpose,
)
from hpc_lens.engines.native.rays import (
    BETA,
    JACOBIAN,
    SOURCE_K,
    THETA,
    Planes,
    new_rays,
    nudge,
    trace,
)
from hpc_lens.jit import inline, kernel

BARYCENTRE, WEIGHTED, MARGINALISED = range(3)

LONGEST_STEP = 0.5  # arcsec; a longer Newton step could reach another image
MOST_STEPS = 40
SAME_IMAGE = 1e-3  # arcsec
OFFSET = 3e-5  # arcsec; derivatives of a Jacobian are differences of two rays this far apart


class Observed(NamedTuple):
    position: Floats
    """(2, images), family by family."""
    covariance: Floats
    """(4, images)."""
    first: Ints
    """Where each family starts, and the number of images."""
    family: Ints
    mode: int


class Sources(NamedTuple):
    rays: Floats
    """Through the observed positions."""
    precision: Floats
    """(4, images): C^-1, with the extra error."""
    weight: Floats
    """(4, images): Q."""
    position: Floats
    """(2, families)."""
    spread: Floats
    """(4, families): the inverse of sum Q."""
    log_norm: float
    """The Gaussians' normalisation, and what integrating over the sources adds to it."""


@kernel
def locate_sources(planes: Planes, seen: Observed, k: Floats, extra_error: float) -> Sources:
    n, families = len(seen.family), len(seen.first) - 1
    rays = new_rays(planes, n)
    for i in range(n):
        rays[THETA, i], rays[THETA + 1, i] = seen.position[0, i], seen.position[1, i]
        rays[SOURCE_K, i] = k[seen.family[i]]
    trace(planes, rays)

    precision, weight = np.empty((4, n)), np.empty((4, n))
    position, spread = np.empty((2, families)), np.empty((4, families))
    extra, log_norm = (extra_error**2, 0.0, 0.0, extra_error**2), 0.0
    for f in range(families):
        total, x, y = (0.0, 0.0, 0.0, 0.0), 0.0, 0.0
        for i in range(seen.first[f], seen.first[f + 1]):
            w, jacobian = inverse(add(load(seen.covariance, 0, i), extra)), load(rays, JACOBIAN, i)
            q = (1.0, 0.0, 0.0, 1.0)
            if seen.mode == WEIGHTED:
                q = scale(1 / abs(det(jacobian)), q)
            elif seen.mode == MARGINALISED:
                m = inverse(jacobian)
                q = product(transpose(m), product(w, m))
            log_norm += log(det(w)) / 2 - log(2 * pi)
            store(precision, 0, i, w)
            store(weight, 0, i, q)
            qx, qy = apply(q, rays[BETA, i], rays[BETA + 1, i])
            total, x, y = add(total, q), x + qx, y + qy
        store(spread, 0, f, inverse(total))
        position[0, f], position[1, f] = apply(inverse(total), x, y)
        if seen.mode == MARGINALISED:
            log_norm += log(2 * pi) - log(det(total)) / 2
    return Sources(rays, precision, weight, position, spread, log_norm)


@inline
def _offset(sources: Sources, rays: Floats, i: int, family: int) -> tuple[float, float]:
    """From where a ray lands to its source."""
    source = sources.position
    return source[0, family] - rays[BETA, i], source[1, family] - rays[BETA + 1, i]


@kernel
def solve(
    planes: Planes, seen: Observed, sources: Sources, tolerance: float
) -> tuple[Floats, Bools, Floats]:
    """Newton's method from each observed position: the rays, which are lost, and each chi2.

    An image is lost if it does not converge, changes parity, or lands on a nearer sibling's place.
    """
    n = len(seen.family)
    rays, lost, active = sources.rays.copy(), np.ones(n, np.bool_), np.arange(n)
    bend = np.full(n, np.inf)  # the relative change of the Jacobian per arcsec, on the last step
    previous = np.empty((5, n))  # the Jacobian before that step, and its length
    count = n
    for step in range(MOST_STEPS):
        going = 0
        for a in range(count):
            i = active[a]
            jacobian = load(rays, JACOBIAN, i)
            m = inverse(jacobian)
            dx, dy = apply(m, *_offset(sources, rays, i, seen.family[i]))
            length = sqrt(dx * dx + dy * dy)
            if step:
                change = add(product(m, load(previous, 0, i)), (-1.0, 0.0, 0.0, -1.0))
                bend[i] = sqrt(dot(change, change)) / previous[4, i]
            # After a step, Newton's error is about bend length^2 / 2.
            if length < tolerance or (bend[i] + 0.05) * length * length < tolerance:
                nudge(planes, rays, i, dx, dy)
                lost[i] = det(jacobian) * det(load(sources.rays, JACOBIAN, i)) < 0
            elif length < np.inf:
                cut = min(1.0, LONGEST_STEP / length)
                rays[THETA, i] += cut * dx
                rays[THETA + 1, i] += cut * dy
                store(previous, 0, i, jacobian)
                previous[4, i] = cut * length
                active[going] = i
                going += 1
        count = going
        if count == 0:
            break
        fresh = new_rays(planes, count)
        for a in range(count):
            for row in range(SOURCE_K, THETA + 2):
                fresh[row, a] = rays[row, active[a]]
        trace(planes, fresh)
        for row in range(len(rays)):
            for a in range(count):
                rays[row, active[a]] = fresh[row, a]

    chi2 = np.zeros(n)
    for i in range(n):
        dx, dy = rays[THETA, i] - seen.position[0, i], rays[THETA + 1, i] - seen.position[1, i]
        chi2[i] = dot(load(sources.precision, 0, i), (dx * dx, dx * dy, dx * dy, dy * dy))
        for j in range(seen.first[seen.family[i]], i):
            dx, dy = rays[THETA, i] - rays[THETA, j], rays[THETA + 1, i] - rays[THETA + 1, j]
            if dx * dx + dy * dy < SAME_IMAGE**2 and not (lost[i] or lost[j]):
                lost[i if chi2[i] > chi2[j] else j] = True
    for i in range(n):
        if lost[i]:
            chi2[i] = 0.0
    return rays, lost, chi2


@kernel
def linear_residuals(seen: Observed, sources: Sources, softening: float) -> Floats:
    """Whitened image offsets after one Newton step, with magnifications held under 1 / softening.

    Unlike the true offsets these exist for every model, so a search can start from anywhere.
    """
    out = np.empty(2 * len(seen.family))
    for i in range(len(seen.family)):
        a = load(sources.rays, JACOBIAN, i)
        softened = add(product(transpose(a), a), (softening**2, 0.0, 0.0, softening**2))
        # The inverse square root: A^-1 but for a rotation, with no sign to flip at a critical line.
        root = sqrt(det(softened))
        m = inverse(add(softened, (root, 0.0, 0.0, root)))
        m = scale(sqrt(softened[0] + softened[3] + 2 * root), m)
        dx, dy = apply(m, *_offset(sources, sources.rays, i, seen.family[i]))
        w = load(sources.precision, 0, i)
        out[2 * i] = (w[0] * dx + w[1] * dy) / sqrt(w[0])
        out[2 * i + 1] = dy * sqrt(det(w) / w[0])
    return out


@inline
def _by_jacobian(mode: int, sources: Sources, i: int, by_weight: Matrix) -> Matrix:
    """Turn a derivative by an image's Q into one by its Jacobian."""
    q, m_t = load(sources.weight, 0, i), transpose(inverse(load(sources.rays, JACOBIAN, i)))
    if mode == WEIGHTED:
        return scale(-dot(by_weight, q), m_t)
    return scale(-1.0, product(q, product(add(by_weight, transpose(by_weight)), m_t)))


@kernel
def seed_adjoint(
    planes: Planes, seen: Observed, sources: Sources, rays: Floats, counted: Bools, pull: Floats
) -> tuple[Floats, Floats, Ints, float]:
    """Rays, weights v and families for which d ln L = d sum(v . beta); and d ln L / d extra^2.

    `rays` are the solutions, of which only the `counted` add their chi2. The rows of `pull` are
    other terms' derivatives by each image's position, then by its source's.
    """
    n = len(seen.family)
    copies = 2 if seen.mode == BARYCENTRE else 4
    v, family = np.zeros((2, copies * n)), np.empty(copies * n, np.int64)
    by_variance = 0.0
    for f in range(len(seen.first) - 1):
        gx = gy = 0.0  # by the source's position
        for i in range(seen.first[f], seen.first[f + 1]):
            w = load(sources.precision, 0, i)
            by_variance -= (w[0] + w[3]) / 2
            gx, gy = gx + pull[2, i], gy + pull[3, i]
            if counted[i]:
                x, y = (
                    seen.position[0, i] - rays[THETA, i],
                    seen.position[1, i] - rays[THETA + 1, i],
                )
                x, y = apply(w, x, y)
                by_variance += (x * x + y * y) / 2
                m_t = transpose(inverse(load(rays, JACOBIAN, i)))
                x, y = apply(m_t, x + pull[0, i], y + pull[1, i])
                v[0, n + i], v[1, n + i], gx, gy = -x, -y, gx + x, gy + y
        spread = load(sources.spread, 0, f)
        ux, uy = apply(spread, gx, gy)
        for i in range(seen.first[f], seen.first[f + 1]):
            v[0, i], v[1, i] = apply(load(sources.weight, 0, i), ux, uy)
            if seen.mode == BARYCENTRE:
                continue
            x, y = _offset(sources, sources.rays, i, f)
            by_weight = (-ux * x, -ux * y, -uy * x, -uy * y)
            if seen.mode == MARGINALISED:
                by_weight = add(by_weight, scale(-0.5, spread))
                wm = product(
                    load(sources.precision, 0, i), inverse(load(sources.rays, JACOBIAN, i))
                )
                by_variance -= dot(by_weight, product(transpose(wm), wm))
            by = scale(1 / OFFSET, _by_jacobian(seen.mode, sources, i, by_weight))
            v[0, 2 * n + i], v[0, 3 * n + i], v[1, 2 * n + i], v[1, 3 * n + i] = by
            v[0, i] -= by[0] + by[1]
            v[1, i] -= by[2] + by[3]

    seeds = new_rays(planes, copies * n)
    for copy in range(copies):
        origin = rays if copy == 1 else sources.rays
        for i in range(n):
            family[copy * n + i] = seen.family[i]
            if copy == 1 and not counted[i]:  # its weight is zero, but its ray may be NaN
                continue
            for row in range(len(seeds)):
                seeds[row, copy * n + i] = origin[row, i]
            if copy > 1:
                nudge(planes, seeds, copy * n + i, OFFSET * (copy == 2), OFFSET * (copy == 3))
    if copies > 2 and len(planes.f) > 1:  # then the Hessians at the offset rays matter too
        fresh = new_rays(planes, 2 * n)
        for row in range(SOURCE_K, THETA + 2):
            for i in range(2 * n):
                fresh[row, i] = seeds[row, 2 * n + i]
        trace(planes, fresh)
        for row in range(len(seeds)):
            for i in range(2 * n):
                seeds[row, 2 * n + i] = fresh[row, i]
    return seeds, v, family, by_variance
