"""Constraints beyond image positions: flux ratios, time delays and critical lines.

Each is a Gaussian term. A source's own magnitude and the origin of its clock are integrated out
under flat priors.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.engines.native import rays
from hpc_lens.engines.native.adjoint import OFFSET
from hpc_lens.engines.native.lens import DAYS, Lens
from hpc_lens.engines.native.solver import LONGEST_STEP, MOST_STEPS
from hpc_lens.engines.protocol import CriticalPoint

MAGNITUDES_PER_E_FOLD = 2.5 / np.log(10)


class Term(NamedTuple):
    residuals: Floats
    """Model minus data, in units of the errors."""
    pull_back: Callable[[rays.Slopes, Floats], None]
    """Adds the derivatives of ln L to the slopes, and to the `pull` of `adjoint.seed_adjoint`."""


class Stencil:
    """det A and its gradient at some points, from three rays each."""

    def __init__(self, lens: Lens, at: Floats, k: Floats) -> None:
        self.lens = lens
        offsets = OFFSET * np.eye(3)[1:, :, None]
        self.rays = lens.shoot(at[0] + offsets[0], at[1] + offsets[1], k)
        a = self.rays[rays.JACOBIAN : rays.SOURCE_K].reshape(4, 3, -1)
        dets = a[0] * a[3] - a[1] * a[2]
        self.det, self.gradient = dets[0], (dets[1:] - dets[0]) / OFFSET
        self.cofactors = np.array([[a[3, 0], -a[2, 0]], [-a[1, 0], a[0, 0]]])

    def pull_back(self, weights: Floats, source: Ints, slopes: rays.Slopes) -> None:
        """Add the derivatives of sum(weights det A), with the points held still."""
        v = self.cofactors * weights / OFFSET
        v = np.concatenate([-v.sum(axis=1, keepdims=True), v], axis=1).reshape(2, -1)
        lens = self.lens
        rays.pull_back(lens.planes, lens.varying, self.rays, v, np.tile(source, 3), slopes)


class Relative:
    """Measurements of some images, of which only differences within a family count."""

    def __init__(self, measured: Sequence[tuple[float, float] | None], family: Ints) -> None:
        self.images = np.array([i for i, m in enumerate(measured) if m is not None], dtype=int)
        self.family = family[self.images]
        self.values, errors = np.array([m for m in measured if m is not None]).reshape(-1, 2).T
        self.scale = np.divide(1, errors, out=np.zeros_like(errors), where=errors > 0)

        # A family's offset is its weighted mean, or the value of its image without error.
        same = self.family[:, None] == self.family
        anchored = same @ (errors == 0)
        weights = same * np.where(anchored, errors == 0, self.scale**2)
        self.centring = np.eye(len(errors)) - weights / weights.sum(axis=1, keepdims=True)
        totals = np.bincount(self.family[~anchored], self.scale[~anchored] ** 2)
        self.log_norm = float(
            np.log(self.scale[errors > 0] ** 2 / (2 * np.pi)).sum()
            - np.log(totals[totals > 0] / (2 * np.pi)).sum()
        ) / 2  # fmt: skip

    def compare(self, model: Floats) -> tuple[Floats, Floats]:
        """The residuals, and the derivatives of ln L by the model's values."""
        residuals = self.scale * (self.centring @ (model - self.values))
        return residuals, -(residuals * self.scale) @ self.centring


def flux_ratios(lens: Lens, data: Relative, position: Floats, k: Floats) -> Term:
    """Magnitudes against the magnifications at the images' model positions."""
    stencil = Stencil(lens, position[:, data.images], k[data.family])
    residuals, by_mag = data.compare(MAGNITUDES_PER_E_FOLD * np.log(np.abs(stencil.det)))

    def pull_back(slopes: rays.Slopes, pull: Floats) -> None:
        by_det = by_mag * MAGNITUDES_PER_E_FOLD / stencil.det
        stencil.pull_back(by_det, data.family, slopes)
        pull[:2, data.images] += by_det * stencil.gradient

    return Term(residuals, pull_back)


def time_delays(lens: Lens, data: Relative, position: Floats, k: Floats) -> Term:
    """Arrival times at the images' model positions."""
    x, y = position[:, data.images]
    bundle = lens.shoot(x, y, k[data.family])
    residuals, by_time = data.compare(lens.travel_time(bundle))

    def pull_back(slopes: rays.Slopes, pull: Floats) -> None:
        # By Fermat's principle the ray's own displacement changes nothing.
        weights, before = DAYS * by_time, np.zeros(len(by_time))
        by_table, by_f = lens.potential_slopes(bundle, -weights)
        slopes.table[:] += by_table
        slopes.f[:] += by_f
        for plane, (_, bend) in enumerate(lens.legs(bundle)):
            after = weights * (bend**2).sum(axis=0) / 2
            slopes.k[plane] += (before - after).sum()
            before = after
        np.add.at(slopes.source_k, data.family, before)
        pull[2:, data.images] -= weights * bend

    return Term(residuals, pull_back)


def critical_lines(
    lens: Lens, points: Sequence[CriticalPoint], source: Ints, k: Floats, exact: bool
) -> Term:
    """Distances to det A = 0 by Newton's method: infinite if it fails, one step if not `exact`."""
    origin = np.array([(point.x, point.y) for point in points]).T
    errors = np.array([point.error for point in points])
    angle = np.radians([np.nan if point.angle is None else point.angle for point in points])
    at = origin
    for _ in range(MOST_STEPS if exact else 1):
        stencil = Stencil(lens, at, k[source])
        steepest = stencil.gradient / np.hypot(*stencil.gradient)
        direction = np.where(np.isnan(angle), steepest, [np.cos(angle), np.sin(angle)])
        slope = (stencil.gradient * direction).sum(axis=0)
        distance = ((stencil.gradient * (at - origin)).sum(axis=0) - stencil.det) / slope
        step = origin + distance * direction - at
        length = np.hypot(*step)
        if np.all(length < 1e-4):
            break
        at = at + step * LONGEST_STEP / np.maximum(length, LONGEST_STEP)

    def pull_back(slopes: rays.Slopes, pull: Floats) -> None:
        stencil.pull_back(distance / errors**2 / slope, source, slopes)

    return Term(np.where(exact & ~(length < 1e-4), np.inf, distance / errors), pull_back)
