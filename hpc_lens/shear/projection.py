"""From galaxies on the sphere to shear maps on a flat grid.

The projection is stereographic, which keeps shapes, so a shear changes by a rotation alone.
x points west and y north. e1 > 0 is a stretch along x, and e2 > 0 one along x = y.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.errors import InputError
from hpc_lens.shear.model import ARCMIN

CHUNK = 2**16
"""Galaxies handled at a time, so that temporary arrays stay in the cache."""
DEFAULT_SIDE = 128
LEAST_PER_PIXEL = 12
"""Galaxies in a default pixel of the sparsest bin, so that its noise is close to Gaussian."""


class Frame(NamedTuple):
    """Where a grid lies on the sky."""

    centre: tuple[float, float]
    """RA and Dec of the projection's centre, in degrees."""
    corner: tuple[float, float]
    """x and y of the first pixel's outer corner, in arcmin."""
    pixel: float
    shape: tuple[int, int]


@dataclass
class Galaxies:
    x: Floats
    y: Floats
    e1: Floats
    e2: Floats
    weight: Floats
    bin: Ints


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, count, CHUNK))


def field_centre(ra: Floats, dec: Floats) -> tuple[float, float]:
    """The mean direction, rounded so that the order of the galaxies does not matter."""
    total = np.zeros(3)
    for part in chunks(len(ra)):
        alpha, delta = np.radians(ra[part]), np.radians(dec[part])
        ring = np.cos(delta)
        total += ring @ np.cos(alpha), ring @ np.sin(alpha), np.sin(delta).sum()
    angles = np.arctan2(total[1], total[0]), np.arctan2(total[2], np.hypot(*total[:2]))
    ra0, dec0 = np.degrees(angles).round(4).tolist()
    return ra0 % 360, dec0


def project(
    ra: Floats, dec: Floats, centre: tuple[float, float]
) -> tuple[Floats, Floats, np.ndarray]:
    """x and y in arcmin, and the factor that turns e1 + i e2 from local axes to the grid's."""
    west, delta, delta0 = np.radians(centre[0] - ra), np.radians(dec), np.radians(centre[1])
    sin_w, cos_w, sin_d, cos_d = np.sin(west), np.cos(west), np.sin(delta), np.cos(delta)
    sin_0, cos_0 = np.sin(delta0), np.cos(delta0)
    nearness = np.maximum(1 + sin_0 * sin_d + cos_0 * cos_d * cos_w, 1e-12)
    x = 2 * cos_d * sin_w / nearness / ARCMIN
    y = 2 * (cos_0 * sin_d - sin_0 * cos_d * cos_w) / nearness / ARCMIN
    turn = (cos_0 * cos_d + (1 + sin_0 * sin_d) * cos_w + 1j * (sin_0 + sin_d) * sin_w) / nearness
    return x, y, turn * turn


def angle_from_centre(radius: float) -> float:
    """Degrees on the sky, for a distance in arcmin from the projection's centre."""
    return float(np.degrees(2 * np.arctan(radius * ARCMIN / 2)))


def default_pixel(galaxies: Galaxies) -> float:
    """The side that gives 128 pixels across, or a larger one if galaxies are sparse."""
    x, y = galaxies.x, galaxies.y
    extent = max(np.ptp(x), np.ptp(y))
    sparsest = np.bincount(galaxies.bin).min()
    for_depth = np.sqrt(np.ptp(x) * np.ptp(y) * LEAST_PER_PIXEL / sparsest)
    pixel = max(extent / DEFAULT_SIDE, for_depth)
    step = 10 ** (np.floor(np.log10(pixel)) - 2)
    return float(f"{np.ceil(pixel / step) * step:.3g}")


def frame_around(galaxies: Galaxies, centre: tuple[float, float], pixel: float) -> Frame:
    x, y = galaxies.x, galaxies.y
    nx, ny = (int(np.ptp(axis) / pixel * (1 + 1e-6)) + 1 for axis in (x, y))
    left, bottom = ((axis.min() + axis.max() - n * pixel) / 2 for axis, n in ((x, nx), (y, ny)))
    return Frame(centre, (round(float(left), 8), round(float(bottom), 8)), pixel, (ny, nx))


def grid_galaxies(
    galaxies: Galaxies, frame: Frame, bins: int, shape_noise: Floats | None = None
) -> tuple[Floats, Floats]:
    """Each pixel's weighted mean ellipticity, and the variance of that mean's components."""
    ny, nx = frame.shape
    cell = np.empty(len(galaxies.x), dtype=np.int64)
    for part in chunks(len(cell)):
        column = np.clip((galaxies.x[part] - frame.corner[0]) // frame.pixel, 0, nx - 1)
        row = np.clip((galaxies.y[part] - frame.corner[1]) // frame.pixel, 0, ny - 1)
        cell[part] = (galaxies.bin[part] * ny + row) * nx + column

    def total(values: Floats) -> np.ndarray:
        return np.bincount(cell, values, bins * ny * nx)

    w = galaxies.weight / galaxies.weight.max()
    w1, w2, w3 = total(w), total(w * w), total(w * w * w)
    seen = w1 > 0
    w1[~seen] = 1
    shear = np.stack([total(w * e) / w1 for e in (galaxies.e1, galaxies.e2)])
    if shape_noise is not None:
        variance = (np.repeat(shape_noise**2, ny * nx) * w2).reshape(bins, -1)
    else:
        spread = sum(
            total((w * (e - mean[cell])) ** 2) / 2
            for e, mean in zip((galaxies.e1, galaxies.e2), shear, strict=True)
        )
        sums = (np.reshape(values, (bins, -1)) for values in (spread, w1, w2, w3))
        variance = np.array([_weighted_variance(*each) for each in zip(*sums, strict=True)])
    noise = np.where(seen, variance.ravel() / w1**2, np.inf)
    return shear.reshape(2, bins, ny, nx).swapaxes(0, 1), noise.reshape(bins, ny, nx)


def _weighted_variance(spread: Floats, w1: Floats, w2: Floats, w3: Floats) -> Floats:
    """sum w^2 var(e) in each pixel, from the scatter of galaxies about their pixels' means.

    A galaxy's variance is taken as a + b / w, which covers weights that are inverse variances,
    weights that are unrelated to the noise, and the usual mixtures. `spread` is
    sum w^2 (e - mean)^2, whose expectation is linear in a and b.
    """
    from scipy.optimize import nnls

    design = np.stack([w2 - 2 * w3 / w1 + (w2 / w1) ** 2, w1 - w2 / w1], axis=1)
    crowded = (w2 > 0) & (w2 < w1**2 * (1 - 1e-9))
    freedom = w1[crowded] ** 2 / w2[crowded] - 1
    if freedom.sum() < 200 or not spread.sum() > 0:
        raise InputError(
            "too few galaxies share a pixel to measure their scatter: "
            "use a larger pixel, or give shape_noise"
        )
    scale = np.sqrt(freedom) / design[crowded, 1]
    terms = nnls(design[crowded] * scale[:, None], spread[crowded] * scale)[0]
    a, b = terms * spread.sum() / (design @ terms).sum()  # the total fixes the level exactly
    return a * w2 + b * w1
