"""The derivative of the image likelihood, as a weighted sum of derivatives of rays.

A model image moves by A^-1 (d source - d beta), and a source by the weighted changes of its
back-traced images and of their weights. So one pass of `rays.pull_back` gives every derivative.
"""

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.engines.native.matrices import (
    Matrix,
    add,
    apply,
    dot,
    inverse,
    load,
    product,
    scale,
    transpose,
)
from hpc_lens.engines.native.patches import Patches, trace_images
from hpc_lens.engines.native.rays import JACOBIAN, SOURCE_K, THETA, Planes, new_rays, nudge
from hpc_lens.engines.native.sources import BARYCENTRE, BEND, WEIGHTED, Observed, Sources, shortfall
from hpc_lens.jit import inline, nested

OFFSET = 3e-5  # arcsec; derivatives of a Jacobian are differences of two rays this far apart


@inline
def _through_weight(
    seen: Observed, sources: Sources, i: int, by_weight: Matrix
) -> tuple[Matrix, float]:
    """Turn a derivative by an image's Q into those by its Jacobian and by extra_error^2."""
    q, a = load(sources.weight, 0, i), load(sources.rays, JACOBIAN, i)
    if seen.mode == WEIGHTED:
        return scale(-dot(by_weight, q), transpose(inverse(a))), 0.0
    by_weight = add(by_weight, scale(-0.5, load(sources.spread, 0, seen.family[i])))
    by = scale(-1.0, product(q, product(add(by_weight, transpose(by_weight)), q)))
    c = inverse(load(sources.precision, 0, i))
    by_variance = dot(by, product(a, transpose(a))) + (by[0] + by[3]) * BEND**2 * (c[0] + c[3])
    return product(by, product(a, c)), by_variance / 2


@nested
def seed_adjoint(
    planes: Planes,
    patches: Patches,
    seen: Observed,
    sources: Sources,
    rays: Floats,
    left_out: Bools,
    pull: Floats,
) -> tuple[Floats, Floats, Ints, float]:
    """Rays, weights v and images for which d ln L = d sum(v . beta); and d ln L / d extra^2.

    `rays` are the solutions, of which those `left_out` add no chi2. The rows of `pull` are
    other terms' derivatives by each image's position, then by its source's.
    """
    n = len(seen.family)
    copies = 2 if seen.mode == BARYCENTRE else 4
    v, image = np.zeros((2, copies * n)), np.empty(copies * n, np.int64)
    by_variance = 0.0
    for f in range(len(seen.first) - 1):
        if seen.first[f + 1] - seen.first[f] == 1:
            continue
        gx = gy = 0.0  # by the source's position
        for i in range(seen.first[f], seen.first[f + 1]):
            w = load(sources.precision, 0, i)
            by_variance -= (w[0] + w[3]) / 2
            gx, gy = gx + pull[2, i], gy + pull[3, i]
            if not left_out[i]:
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
            x, y = shortfall(sources, sources.rays, i, f)
            by_weight = (-ux * x, -ux * y, -uy * x, -uy * y)
            by, extra = _through_weight(seen, sources, i, by_weight)
            by, by_variance = scale(1 / OFFSET, by), by_variance + extra
            v[0, 2 * n + i], v[0, 3 * n + i], v[1, 2 * n + i], v[1, 3 * n + i] = by
            v[0, i] -= by[0] + by[1]
            v[1, i] -= by[2] + by[3]

    seeds = new_rays(planes, copies * n)
    for copy in range(copies):
        origin = rays if copy == 1 else sources.rays
        for i in range(n):
            image[copy * n + i] = i
            if copy == 1 and left_out[i]:  # its weight is zero, but its ray may be NaN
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
        trace_images(planes, patches, fresh, image)
        for row in range(len(seeds)):
            for i in range(2 * n):
                seeds[row, 2 * n + i] = fresh[row, i]
    return seeds, v, image, by_variance


@nested
def seed_caustic(
    planes: Planes, patches: Patches, seen: Observed, sources: Sources, rays: Floats, lost: Bools
) -> tuple[Floats, Floats, Ints, float]:
    """As `seed_adjoint`, for how far the first source to lose an image is beyond its caustic.

    The change of the source's weights is left out.
    """
    first = 0
    while not lost[first]:
        first += 1
    family = seen.family[first]
    image = np.arange(seen.first[family], seen.first[family + 1] + 1)
    image[-1] = first
    fold = new_rays(planes, 1)
    for row in range(SOURCE_K, THETA + 2):
        fold[row, 0] = rays[row, first]
    trace_images(planes, patches, fold, image[-1:])
    m = inverse(load(fold, JACOBIAN, 0))
    m = product(transpose(m), m)
    nx, ny = (m[0], m[2]) if m[0] > m[3] else (m[1], m[3])  # the direction that is magnified most

    seeds, v = new_rays(planes, len(image)), np.empty((2, len(image)))
    for ray, i in enumerate(image):
        share = product(load(sources.weight, 0, i), load(sources.spread, 0, family))
        last = ray == len(image) - 1
        v[0, ray], v[1, ray] = (-nx, -ny) if last else apply(share, nx, ny)
        for row in range(len(seeds)):
            seeds[row, ray] = fold[row, 0] if last else sources.rays[row, i]
    return seeds, v, image, 0.0
