"""Where the sources are: each is a mean of its back-traced images, with matrix weights Q.

- barycentre: Q = 1.
- weighted: Q = |magnification|.
- marginalised: Q is the inverse of the image's position covariance C, carried to the source plane.
  The likelihood peaks at that mean if the lens is linear across each image's offset, and its
  integral over the source is then the peak times 2 pi / sqrt(det sum Q).
"""

from collections.abc import Sequence
from math import log, pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.jit import inline, kernel
from hpc_lens.lensing.matrices import (
    add,
    apply,
    det,
    diagonal,
    inverse,
    load,
    product,
    store,
    transpose,
)
from hpc_lens.lensing.rays import BETA, JACOBIAN

BARYCENTRE, WEIGHTED, MARGINALISED = range(3)
MODES = "barycentre", "weighted", "marginalised"

BEND = 0.02
"""A cluster's typical d^2 beta / d theta^2, per arcsec. An error sigma moves a source by BEND
sigma^2 even on a critical line, where the linear term vanishes and Q would be infinite."""


class Observed(NamedTuple):
    position: Floats
    """(2, images), family by family."""
    covariance: Floats
    """(4, images)."""
    first: Ints
    """Where each family starts, and the number of images."""
    family: Ints
    mode: int

    @classmethod
    def of(cls, families: Sequence[Sequence[Any]], mode: str) -> Observed:
        """From families of `engines.protocol.Image`."""
        rows = [(i.x, i.y, i.error_a, i.error_b, i.angle) for family in families for i in family]
        x, y, along, across, angle = np.array(rows, dtype=float).reshape(-1, 5).T
        sizes = [len(family) for family in families]
        cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        xx, yy = (np.hypot(along * a, across * b) ** 2 for a, b in ((cosine, sine), (sine, cosine)))
        xy, counts = (along**2 - across**2) * cosine * sine, np.array([0, *sizes], dtype=np.int64)
        family = np.repeat(np.arange(len(sizes)), counts[1:])
        covariance = np.array([xx, xy, xy, yy])
        return cls(np.array([x, y]), covariance, counts.cumsum(), family, MODES.index(mode))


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

    @property
    def covariance(self) -> Floats:
        """(families, 2, 2): that of a marginalised source."""
        return self.spread.T.reshape(-1, 2, 2)


@kernel
def average_rays(seen: Observed, rays: Floats, extra_error: float) -> Sources:
    """The sources, from the BETA and JACOBIAN rows of rays through the observed positions."""
    n, families = len(seen.family), len(seen.first) - 1
    precision, weight = np.empty((4, n)), np.empty((4, n))
    position, spread = np.empty((2, families)), np.empty((4, families))
    log_norm = 0.0
    for f in range(families):
        total, x, y, own_norm = diagonal(0.0), 0.0, 0.0, 0.0
        for i in range(seen.first[f], seen.first[f + 1]):
            c, a = (
                add(load(seen.covariance, 0, i), diagonal(extra_error**2)),
                load(rays, JACOBIAN, i),
            )
            q = diagonal(1.0)
            if seen.mode == WEIGHTED:
                q = diagonal(1 / abs(det(a)))
            elif seen.mode == MARGINALISED:
                floor = diagonal((BEND * (c[0] + c[3]) / 2) ** 2)
                q = inverse(add(product(a, product(c, transpose(a))), floor))
            own_norm -= log(det(c)) / 2 + log(2 * pi)
            store(precision, 0, i, inverse(c))
            store(weight, 0, i, q)
            qx, qy = apply(q, rays[BETA, i], rays[BETA + 1, i])
            total, x, y = add(total, q), x + qx, y + qy
        store(spread, 0, f, inverse(total))
        position[0, f], position[1, f] = apply(inverse(total), x, y)
        if seen.mode == MARGINALISED:
            own_norm += log(2 * pi) - log(det(total)) / 2
        if seen.first[f + 1] - seen.first[f] > 1:  # a single image constrains nothing
            log_norm += own_norm
    return Sources(rays, precision, weight, position, spread, log_norm)


@inline
def shortfall(sources: Sources, rays: Floats, i: int, family: int) -> tuple[float, float]:
    """From where a ray lands to its source."""
    source = sources.position
    return source[0, family] - rays[BETA, i], source[1, family] - rays[BETA + 1, i]


@kernel
def linear_residuals(seen: Observed, sources: Sources, softening: float) -> Floats:
    """Whitened image offsets after one Newton step, with magnifications held under 1 / softening.

    Unlike the true offsets these exist for every model, so a search can start from anywhere.
    """
    out = np.empty(2 * len(seen.family))
    for i in range(len(seen.family)):
        a = load(sources.rays, JACOBIAN, i)
        softened = add(product(transpose(a), a), diagonal(softening**2))
        # Its inverse square root is A^-1 but for a rotation, with no sign to flip.
        root = sqrt(det(softened))
        norm = sqrt(softened[0] + softened[3] + 2 * root)
        m = inverse(add(softened, diagonal(root)))
        dx, dy = apply(m, *shortfall(sources, sources.rays, i, seen.family[i]))
        w = load(sources.precision, 0, i)
        out[2 * i] = norm * (w[0] * dx + w[1] * dy) / sqrt(w[0])
        out[2 * i + 1] = norm * dy * sqrt(det(w) / w[0])
    return out


def best_sources(rays: Floats, error: float, extra_error: float, softening: float) -> Floats:
    """ln L with the source integrated out, and chi2, for each trial of one family's images.

    `rays` is (6, trials, images): each image traced back, and its Jacobian.
    """
    _, trials, count = rays.shape
    family = np.arange(trials).repeat(count)
    covariance = np.outer(diagonal(error**2), np.ones(len(family)))
    first = count * np.arange(trials + 1)
    seen = Observed(np.zeros((2, len(family))), covariance, first, family, MARGINALISED)
    sources = average_rays(seen, rays.reshape(6, -1), extra_error)
    chi2 = (linear_residuals(seen, sources, softening).reshape(trials, -1) ** 2).sum(axis=1)
    return np.array([(np.linalg.slogdet(sources.covariance)[1] - chi2) / 2, chi2])
