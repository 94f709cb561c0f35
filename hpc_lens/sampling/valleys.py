"""The separate modes that a finished chain shows: groups of draws with a deep valley between."""

from itertools import combinations

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.sampling.components import discriminant
from hpc_lens.sampling.reference import Reference, Tuning
from hpc_lens.sampling.target import offset

VALLEY = 1.5  # in log density: the least depth between two modes
BINS = 60
BLUR = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)


def separate(draws: Floats, tuning: Tuning, circular: Bools, lines: Floats) -> Ints:
    """Each draw's mode: components are joined unless a valley parts them, and then cut wherever a
    column of `lines` has one. Its rows are the draws'."""
    piece = Reference(tuning, circular).likeliest(draws)
    mode = piece.copy()
    for a, b in combinations(np.unique(piece), 2):
        away = offset(draws[np.isin(piece, (a, b))], tuning.centre[b], circular)
        if _deepest_valley(away @ discriminant(tuning, a, b, circular)[0], 0.0)[0] < VALLEY:
            mode[mode == mode[piece == b][0]] = mode[piece == a][0]
    label = 0
    while label <= mode.max():
        own = np.flatnonzero(mode == label)
        valleys = [
            (*_deepest_valley(x, 0.02), i) for i, x in enumerate(lines[own].T) if len(own) >= 200
        ]
        depth, place, column = max(valleys, default=(0.0, 0.0, 0))
        if depth > VALLEY:
            mode[own[lines[own, column] > place]] = mode.max() + 1
        else:
            label += 1
    return mode


def _deepest_valley(values: Floats, least: float) -> tuple[float, float]:
    """Its depth and its place, with the `least` share on either side."""
    counts, edges = np.histogram(values, BINS)
    density, below = np.convolve(counts, BLUR, "same"), np.cumsum(counts)
    # One more draw everywhere keeps chance gaps in a thin tail from counting.
    heights = np.log1p(density)
    left, right = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
    depth = np.minimum(left, right) - heights
    depth[np.minimum(below, len(values) - below) < least * len(values)] = 0.0
    return float(depth.max()), float(edges[np.argmax(depth) + 1])
