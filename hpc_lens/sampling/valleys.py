"""The separate modes that a finished chain shows: groups of draws with a deep valley between."""

from itertools import combinations

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.sampling.hamiltonian import Tuning, discriminant, likeliest_modes
from hpc_lens.sampling.target import offset

VALLEY = 1.5  # in log density: the least depth between two modes
BINS = 60
BLUR = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)


def separate(draws: Floats, tuning: Tuning, circular: Bools, lines: Floats) -> tuple[Ints, Ints]:
    """Each draw's piece, which one Gaussian should fit, and its mode, which may hold several.

    The pieces are the tuning's modes, cut wherever a column of `lines` has a deep valley. Its rows
    are the draws'.
    """
    piece = likeliest_modes(tuning, draws, circular)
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
            beyond = own[lines[own, column] > place]
            mode[beyond], piece[beyond] = mode.max() + 1, piece[beyond] + piece.max() + 1
        else:
            label += 1
    return piece, mode


def depths(heights: Floats) -> Floats:
    """How far each height lies below the lower of the highest ones on its two sides."""
    left, right = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
    return np.asarray(np.minimum(left, right) - heights)


def _deepest_valley(values: Floats, least: float) -> tuple[float, float]:
    """Its depth and its place, with the `least` share on either side."""
    counts, edges = np.histogram(values, BINS)
    density, below = np.convolve(counts, BLUR, "same"), np.cumsum(counts)
    # One more draw everywhere keeps chance gaps in a thin tail from counting.
    depth = depths(np.log1p(density))
    depth[np.minimum(below, len(values) - below) < least * len(values)] = 0.0
    return float(depth.max()), float(edges[np.argmax(depth) + 1])
