"""How many components the reference has: two are one unless they fit the draws much better.

It is classification EM with splits and merges (Ueda et al. 2000), under Akaike's criterion. So a
ridge in a few dimensions gets a chain of components, and one in fifty gets a single one.
"""

from itertools import combinations

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.sampling.metric import Trail, reshape
from hpc_lens.sampling.reference import Tuning
from hpc_lens.sampling.target import offset

FEW = 8  # dimensions, in which components are cheap and soon fitted
OVERLAP = 9.0  # plus half the dimension: the squared distance beyond which two are never merged
GAIN = 0.1  # in ln density per draw, beyond chance, that a component must bring
NEGLIGIBLE = 12.0  # a component whose ln(mass) seems this far below another's is dropped


def most_components(size: int) -> int:
    return 16 if size <= FEW else 8


def discriminant(tuning: Tuning, a: int, b: int, circular: Bools) -> tuple[Floats, float]:
    """Fisher's direction from component b to a, and their squared distance under both spreads."""
    apart = offset(tuning.centre[a], tuning.centre[b], circular)
    both = tuning.spread[a] @ tuning.spread[a].T + tuning.spread[b] @ tuning.spread[b].T
    direction = np.linalg.solve(both, apart)
    return direction, float(direction @ apart)


def _gain(weights: Floats, apart: Floats, covariances: Floats) -> float:
    """Of two Gaussians over one, in the mean ln density of draws that each belong to one."""
    shares = weights / weights.sum()
    merged = np.tensordot(shares, covariances, 1) + shares.prod() * np.outer(apart, apart)
    own = np.linalg.slogdet(covariances)[1] / 2 - np.log(shares)
    return float(np.linalg.slogdet(merged)[1] / 2 - shares @ own)


def _chance(size: int, independent: float) -> float:
    """What one more component gains by fitting the noise of so many independent draws."""
    return size * (size + 3) / 2 / max(independent, 1)


def merge(tuning: Tuning, label: Ints, memory: float, circular: Bools) -> tuple[Tuning, Ints]:
    """Each pair that is as well described by one, under the label of the heavier."""
    size, fate = len(circular), np.arange(len(tuning.step) + 1)
    counts = np.bincount(label[label >= 0], minlength=len(tuning.step))
    for a, b in combinations(np.argsort(-counts, kind="stable").tolist(), 2):
        if fate[a] == a and fate[b] == b:
            pair = tuning.only([a, b])
            apart = offset(pair.centre[0], pair.centre[1], circular)
            gain = _gain(pair.weight, apart, pair.spread @ pair.spread.transpose(0, 2, 1))
            near = discriminant(tuning, a, b, circular)[1] < OVERLAP + size / 2
            if near and gain < min(_chance(size, (counts[a] + counts[b]) / memory), size) / 2:
                fate[b] = a
    kept, fate[:-1] = np.unique(fate[:-1], return_inverse=True)
    fate[-1] = -1
    return tuning.only(kept), fate[label]


def drop(tuning: Tuning, label: Ints, log_densities: Floats) -> tuple[Tuning, Ints]:
    """The components without mass, and the draws that are far below the others of theirs."""
    count, size = tuning.centre.shape
    level = np.full(count, np.nan)
    for k in np.unique(label):
        level[k] = np.median(log_densities[label == k])
    mass = level + np.linalg.slogdet(tuning.factor)[1]
    kept = ~(mass < np.nanmax(mass) - NEGLIGIBLE)
    # Within one mode, the log density scatters by about sqrt(size / 2).
    usual = log_densities > level[label] - 5 - 4 * np.sqrt(size / 2)
    label = np.where(kept[label] & usual, (np.cumsum(kept) - 1)[label], -1)
    return tuning.only(np.flatnonzero(kept)), label


def _halves(draws: Floats) -> tuple[float, Bools]:
    """The best cut across a principal axis, after a few rounds of EM, and its gain."""
    size, found = draws.shape[1], [(-np.inf, np.zeros(len(draws), bool))]
    whole = np.atleast_2d(np.cov(draws.T))
    for along in ((draws - draws.mean(axis=0)) @ np.linalg.eigh(whole)[1][:, -3:]).T:
        side = along > 0
        for _ in range(4):
            parts = draws[side], draws[~side]
            if min(len(np.unique(part[:, 0])) for part in parts) < 5 * (size + 1):
                break
            counts, means = np.array([*map(len, parts)]), np.array([p.mean(axis=0) for p in parts])
            covariances = np.array([np.cov(part.T) + 1e-9 * whole for part in parts])
            found.append((_gain(counts, means[0] - means[1], covariances), side))
            away = draws - means[:, None]
            costs = (away @ np.linalg.inv(covariances) * away).sum(axis=2).T
            side = np.less(*(costs + np.linalg.slogdet(covariances)[1] - 2 * np.log(counts)).T)
    return max(found, key=lambda cut: cut[0])


def split(
    tuning: Tuning, label: Ints, positions: Floats, memory: float, circular: Bools
) -> tuple[Tuning, Ints]:
    """Each component, over and over, while that gains. The halves keep their parent's tuning."""
    size, label = len(circular), label.copy()
    parents = list(range(len(tuning.step)))
    pending = parents.copy()
    for k in pending:
        own = label == k
        chance = _chance(size, own.sum() / memory)
        if len(parents) < most_components(size) and chance < 1 < own.sum():
            gain, side = _halves(offset(positions[own], tuning.centre[parents[k]], circular))
            if gain > GAIN + chance:
                label[own] = np.where(side, k, len(parents))
                pending += [k, len(parents)]
                parents.append(parents[k])
    return tuning.only(parents), label


def regroup(
    tuning: Tuning, label: Ints, trail: Trail, memory: float, circular: Bools, settled: bool
) -> tuple[Tuning, Ints, bool]:
    """Drop, if the chains have `settled`; merge, split and fit again. Also returns whether any
    component was split."""
    before = len(tuning.step)
    if settled:
        tuning, label = drop(tuning, label, trail.log_densities)
    tuning, label = merge(tuning, label, memory, circular)
    merged = len(tuning.step)
    tuning, label = split(tuning, label, trail.positions, memory, circular)
    grown = len(tuning.step) > merged
    for _ in range(3 if grown else merged < before):  # new halves are slow to forget their parent
        tuning = reshape(tuning, trail, label, circular)
    return tuning, label, grown
