"""Quantiles, bulk ESS and rank-normalised split R-hat (Vehtari et al. 2021), in flat memory.

They equal arviz-stats', which the tests hold them to; its array functions are 3 to 7 times slower.
With many walkers, R-hat is nested (Margossian et al. 2024): it compares populations of them.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads its subpackages on first use

from hpc_lens.angles import nearest_copy
from hpc_lens.arrays import Floats, Ints
from hpc_lens.sampling.protocol import History, Pool

MAX_RHAT = 1.01
MIN_STEPS = 8
POPULATIONS, FEW_WALKERS = 4, 8  # so few walkers are compared one by one
CROWD = 32  # walkers; more may be done in a few steps
PERCENTILES = {"p2.5": 2.5, "p16": 16.0, "median": 50.0, "p84": 84.0, "p97.5": 97.5}
READ_VALUES, WORK_VALUES = 1 << 21, 1 << 16  # how many are in memory, and in the cache

Statistics = dict[str, Floats]
"""`mean`, `sd`, `ess`, `rhat` and the PERCENTILES, each with one value per parameter."""


def unwrap(values: Floats, periods: Floats) -> Floats:
    """Move each periodic parameter, on the last axis, to within half a period of its mean."""
    values = np.array(values, dtype=float)
    for column in np.flatnonzero(periods):
        angles, period = values[..., column], periods[column]
        centre = np.angle(np.exp(2j * np.pi * angles / period).sum()) * period / (2 * np.pi)
        angles[...] = nearest_copy(angles, nearest_copy(centre, np.median(angles), period), period)
    return values


@lru_cache(maxsize=1)
def score_table(size: int) -> Floats:
    """Blom's normal score of every whole and half rank."""
    return scipy.special.ndtri((np.arange(2, 2 * size + 1) / 2 - 0.375) / (size + 0.25))


def normal_scores(chains: Floats) -> Floats:
    """Replace (parameters, chains, draws) by the normal scores of their ranks. Ties share one."""
    rows = chains.reshape(len(chains), -1)
    size = rows.shape[1]
    order = (np.argsort(rows, axis=1) + size * np.arange(len(rows))[:, None]).ravel()
    ordered = rows.ravel()[order]
    is_new = np.empty(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    is_new[::size] = True
    starts = np.flatnonzero(is_new)
    counts = np.diff(starts, append=len(ordered))
    scores = np.empty(len(ordered))
    scores[order] = np.repeat(score_table(size)[2 * (starts % size) + counts - 1], counts)
    return scores.reshape(chains.shape)


def populations(walkers: int) -> list[Ints]:
    return np.array_split(np.arange(walkers), walkers if walkers <= FEW_WALKERS else POPULATIONS)


def by_population(values: np.ndarray) -> Floats:
    """Each one's mean of some (steps, walkers) values."""
    return np.array([values[:, own].mean(axis=(0, 1)) for own in populations(values.shape[1])])


def rhat(halves: Floats) -> Floats:
    """The chains are the first half of each walker, and then the second half of each."""
    walkers = halves.shape[1] // 2
    groups = [halves[:, own + first] for first in (0, walkers) for own in populations(walkers)]
    within = np.mean([group.var(axis=(1, 2), ddof=1) for group in groups], axis=0)
    between = np.var([group.mean(axis=(1, 2)) for group in groups], axis=0, ddof=1)
    return np.asarray(np.sqrt(1 - 1 / groups[-1][0].size + between / within))


def ess(chains: Floats) -> Floats:
    """Autocorrelations are summed in pairs, while those stay positive (Geyer 1992)."""
    _, count, draws = chains.shape
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    total = within * (draws - 1) / draws + chains.mean(axis=2).var(axis=1, ddof=1)
    length = scipy.fft.next_fast_len(2 * draws, real=True)
    spectrum = scipy.fft.rfft(chains - chains.mean(axis=2, keepdims=True), length)
    covariance = scipy.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length) / draws
    rho = 1 - (within[:, None] - covariance[:, :draws]) / total[:, None]
    rho[:, 0] = 1
    lags = 2 * ((draws - 1) // 2)
    pairs = rho[:, 0:lags:2] + rho[:, 1:lags:2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    last = rho[np.arange(len(rho)), 2 * kept.sum(axis=1)]
    tau = 2 * (np.minimum.accumulate(pairs, axis=1) * kept).sum(axis=1) - 1 + np.maximum(last, 0)
    return count * draws / np.maximum(tau, 1 / np.log10(count * draws))


def mean_error(values: Floats) -> float:
    """The standard error of the mean of some (steps, walkers) values."""
    if values.shape[1] > CROWD:
        return float(values.mean(axis=0).std(ddof=1) / np.sqrt(values.shape[1]))
    return float(values.std() / np.sqrt(ess(values.T[None])[0])) if values.std() else 0.0


def describe(chain: Floats, periods: Floats) -> Statistics:
    """The statistics of a (steps, walkers, parameters) chain. What cannot be judged is NaN."""
    chains = np.ascontiguousarray(unwrap(chain, periods).transpose(2, 1, 0))
    rows = np.sort(chains.reshape(len(chains), -1), axis=1)
    quantiles = np.percentile(rows, list(PERCENTILES.values()), axis=1)
    found = {"mean": rows.mean(axis=1), "sd": rows.std(axis=1)}
    found |= dict(zip(PERCENTILES, quantiles, strict=True))
    if len(chain) < MIN_STEPS:
        return found | dict.fromkeys(("ess", "rhat"), np.full(len(rows), np.nan))
    half = len(chain) // 2
    halves = np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)
    bulk = normal_scores(halves)
    tails = normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    with np.errstate(divide="ignore", invalid="ignore"):
        moved = np.where(rows[:, 0] < rows[:, -1], 1.0, np.nan)
        sizes, walkers = ess(bulk), chain.shape[1]
        if walkers > CROWD:  # short chains cut the sum short, but their means' scatter tells
            means = np.add(*np.split(bulk.mean(axis=2), 2, axis=1)) / 2
            sizes = np.minimum(sizes, walkers * bulk.var(axis=(1, 2)) / means.var(axis=1, ddof=1))
        return found | {"ess": moved * sizes, "rhat": moved * np.fmax(rhat(bulk), rhat(tails))}


def thinning(steps: int, walkers: int, parameters: int, target_ess: float) -> int:
    """Judge a very long chain on every n-th step. That can only understate its ESS."""
    within_reach = target_ess if target_ess <= steps * walkers else 0
    draws = max(min((1 << 24) // parameters, 1 << 18), 10 * within_reach, 256 * walkers)
    return max(1, int(np.ceil(steps * walkers / draws)))


def describe_part(task: tuple[Floats, Floats]) -> Statistics:
    return describe(*task)


class Describer(NamedTuple):
    """Takes the statistics of a stored chain, a few parameters at a time."""

    walkers: int
    periods: Floats
    target_ess: float

    def groups(
        self, history: History, columns: Ints, pool: Pool | None = None
    ) -> Iterator[tuple[Ints, Statistics]]:
        """Without a pool, each group is only computed when it is asked for."""
        thin = thinning(history.steps, self.walkers, len(self.periods), self.target_ess)
        draws = self.walkers * len(range(0, history.steps, thin))
        read_width, width = (max(1, values // draws) for values in (READ_VALUES, WORK_VALUES))
        for start in range(0, len(columns), read_width):
            chosen: Any = columns[start : start + read_width]
            chain = history.read("chain", slice(None, None, thin), chosen)
            parts = [slice(first, first + width) for first in range(0, len(chosen), width)]
            tasks = [(chain[..., part], self.periods[chosen[part]]) for part in parts]
            found = (pool.map if pool and len(tasks) > 1 else map)(describe_part, tasks)
            yield from zip((chosen[part] for part in parts), found, strict=True)

    def everything(self, history: History, pool: Pool | None = None) -> Statistics:
        return join(
            [found for _, found in self.groups(history, np.arange(len(self.periods)), pool)]
        )


def join(parts: Sequence[Statistics]) -> Statistics:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def shortfall(found: Statistics, target_ess: float) -> Floats:
    """Roughly by what factor each parameter's chain must still grow. Below 1 it has converged."""
    factor = np.maximum(target_ess / found["ess"], (found["rhat"] - 1) / (MAX_RHAT - 1))
    return np.where(np.isnan(factor), np.inf, factor)
