"""The evidence from a ladder: Bennett's (1976) acceptance ratio between each pair of rungs."""

from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.sampling.diagnostics import mean_error
from hpc_lens.sampling.tempering import DRAWN, RATIOS, TRIES

LEAST_SWEEPS, LEAST_DRAWS = 4, 30  # of each walker; inside the walls, of all


class Evidence(NamedTuple):
    ln_z: float
    error: float
    deviations: Floats
    """(sweeps, walkers). The mean of any part is, to first order, how far its own ln Z lies."""


def log_evidence(betas: Floats, records: Floats) -> Evidence | None:
    """From (sweeps, walkers) records, unless they are too few."""
    if len(records) < LEAST_SWEEPS or records[..., DRAWN].sum() < LEAST_DRAWS:
        return None
    gaps, ratios = np.diff(betas), records[..., RATIOS:]
    upward, downward = gaps * ratios[..., :-1], gaps * ratios[..., 1:]
    rises = (np.median(upward, axis=(0, 1)) + np.median(downward, axis=(0, 1))) / 2
    for _ in range(200):
        # Two means must balance, of which one falls with the rise in ln Z while the other grows.
        odds = np.array([rises - upward, downward - rises])
        weights = np.exp(-np.logaddexp(0, odds)) + 1e-300
        means = weights.mean(axis=(1, 2), keepdims=True)
        change = np.log(means[0] / means[1]).ravel()
        rises += np.clip(change, -20, 20) / 1.5
        if np.abs(change).max() < 1e-5:
            break
    # The lowest rung holds only that part of the reference which is inside the walls.
    drawn, tries = records[..., DRAWN], records[..., TRIES]
    deviations = np.subtract(*(weights / means)).sum(axis=2)
    deviations += drawn / drawn.mean() - tries / tries.mean()
    ln_z = rises.sum() + np.log(drawn.sum() / tries.sum())
    return Evidence(float(ln_z), mean_error(deviations), deviations)
