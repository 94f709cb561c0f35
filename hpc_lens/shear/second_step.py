"""The likelihood of a theory, rebuilt from a stored chain of band powers.

Each step holds a joint draw of the powers C and the scatter S of u ~ N(0, C + I). By Fisher's
identity, the gradient G of ln p(u | C) averages to the gradient of ln p(d | C), whatever the
chain's prior. For nu modes of covariance Y = C + noise and scatter D, that gradient satisfies

    T = 2 Y G Y = D - nu Y.

So T is regressed on Y, and on the neighbouring E and B powers that the mask couples to it. The
regression, taken at the best-fitting theory, gives each band the nu and D of a Wishart likelihood.
This keeps the skew of wide-scale bands, which a Gaussian fit to the chain would lose.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from hpc_lens.arrays import Bools, Floats
from hpc_lens.shear.emulator import Emulator
from hpc_lens.shear.gibbs import Gibbs
from hpc_lens.shear.metropolis import Metropolis

NEIGHBOURS = 4
"""Bands on each side that may couple to a band."""
COUPLING = 0.3
"""The prior scatter of the correlation between adjacent bands. It falls with their distance."""


class BandLikelihood(NamedTuple):
    """Wishart factors for (kinds, bands) blocks, in units of each block's noise.

    The kinds are E, and B if it was sampled.
    """

    modes: Floats
    scatter: Floats


class StoredSpectra:
    """Draws of `chain` and `scatter`, each (draws, names), cut to the `covered` reported bands."""

    def __init__(self, gibbs: Gibbs, covered: Bools, chain: Floats, scatter: Floats) -> None:
        bands, bins = gibbs.bands, gibbs.bands.bins
        chosen = np.arange(len(bands.counts))[bands.reported][covered]
        kinds = 1 if bands.rows.max() < bins else 2
        blocks = [slice(kind * bins, (kind + 1) * bins) for kind in range(kinds)]
        # The noise that a mode sees through uneven weights, in units of the messenger's.
        depth = np.mean(gibbs.weight**2, axis=1) / np.mean(gibbs.weight, axis=1)
        noise = 1 / np.outer(bands.mean(gibbs.gain**2)[chosen], np.tile(depth, 2))
        units = np.sqrt(noise[:, :, None] * noise[:, None])
        leakage = np.stack([np.ones(len(chosen)), bands.leakage[chosen]])[:kinds]
        self.shares = leakage[..., None, None] / (gibbs.to_power[chosen] * units)[:, :bins, :bins]
        """(kinds, bands, bins, bins): turns a theory's E powers into each block's Y - I."""

        self.totals, self.pulls = np.empty((2, kinds, len(chosen), len(chain), bins, bins))
        """Y and T of each block and draw."""
        identity = np.eye(2 * bins)
        for start in range(0, len(chain), 256):
            part = slice(start, start + 256)
            powers = bands.unpack(chain[part])[:, covered] / gibbs.to_power[chosen]
            excess = bands.unpack(scatter[part])[:, covered]
            excess -= gibbs.counts[chosen, None, None] * (powers + identity)
            total = powers + noise[:, :, None] * identity
            gain = total @ np.linalg.inv(powers + identity)
            pull = gain @ excess @ gain.swapaxes(-1, -2)
            for kind, block in enumerate(blocks):
                self.totals[kind, :, part] = (total / units)[..., block, block].swapaxes(0, 1)
                self.pulls[kind, :, part] = (pull / units)[..., block, block].swapaxes(0, 1)

    def likelihood(self, e_modes: Floats | None = None) -> BandLikelihood:
        """The likelihood about these theory powers, or about the middle of the chain."""
        identity = np.eye(self.totals.shape[-1])
        if e_modes is None:
            centre = np.linalg.inv(np.linalg.inv(self.totals).mean(axis=2))
        else:
            centre = e_modes * self.shares + identity
        root = _apply(np.sqrt, centre)
        whiten = np.linalg.inv(root)[:, :, None]
        ratios = whiten @ self.totals @ whiten
        logs = _apply(np.log, ratios)
        signal = np.trace(identity - np.linalg.inv(centre), axis1=-2, axis2=-1)

        modes, pull = np.empty(centre.shape[:2]), np.empty_like(centre)
        kinds, count = modes.shape
        for kind, band in np.ndindex(kinds, count):
            near = range(max(0, band - NEIGHBOURS), min(count, band + NEIGHBOURS + 1))
            others = [(k, b) for k in range(kinds) for b in near if (k, b) != (kind, band)]
            # The logarithm beside the block's own Y lets its modes differ in their noise.
            own = ratios[kind, band] - identity, logs[kind, band]
            features = np.stack([*own, *(logs[other] for other in others)])
            target = whiten[kind, band] @ self.pulls[kind, band] @ whiten[kind, band]
            distances = np.array([max(abs(b - band), 1) for _, b in others])
            pull[kind, band], slopes = _regress(target, features, COUPLING / distances**2)
            # A theory moves neighbouring bands together, so their slopes add to the band's own.
            together = [
                signal[k, b] / signal[kind, band] if k == kind == 0 else 0.0 for k, b in others
            ]
            modes[kind, band] = max(-slopes @ [1.0, 1.0, *together], -slopes[:2].sum() / 2, 1.0)
        return BandLikelihood(modes, root @ pull @ root + modes[..., None, None] * centre)

    def fit(self, emulator: Emulator, rng: np.random.Generator) -> BandLikelihood:
        """The likelihood about the theory that it itself prefers."""
        likelihood = self.likelihood()
        low, high = emulator.bounds.T
        candidates = list(rng.uniform(low, high, (256, len(low))))
        for _ in range(3):
            walk = Metropolis(emulator, self.shares, likelihood.modes)
            cost = partial(_cost, walk, likelihood.scatter)
            candidates = [minimize(cost, min(candidates, key=cost), bounds=emulator.bounds).x]
            likelihood = self.likelihood(emulator(candidates[0]))
        return likelihood


def _cost(walk: Metropolis, scatter: Floats, theta: Floats) -> float:
    return -walk.log_likelihood(theta, scatter)


def _apply(function: np.ufunc, matrices: Floats) -> Floats:
    """A function of positive definite matrices."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def _regress(target: Floats, features: Floats, couplings: Floats) -> tuple[Floats, Floats]:
    """Fit target = intercept + sum slope x feature, for matrices (draws, bins, bins).

    The first two features are the block's own. The others' slopes are shrunk to zero, by priors
    whose widths are `couplings` times the slope that a full correlation would give.
    """
    bins = target.shape[-1]
    weights = 1 / (1 + np.trace(features[0], axis1=1, axis2=2) / bins) ** 2  # T scatters as Y does
    weights /= weights.sum()
    columns = np.concatenate([target[None], features])
    means = np.einsum("n,fnij->fij", weights, columns)
    centred = ((columns - means[:, None]) * np.sqrt(weights)[:, None, None]).reshape(len(means), -1)
    moments = centred @ centred.T
    own = moments[0, 1] / moments[1, 1]
    residual = (moments[0, 0] - own * moments[0, 1]) / (len(target) * bins * (bins + 1) / 2)
    widths = couplings * abs(own) * np.sqrt(moments[1, 1] / moments.diagonal()[3:])
    slopes = np.linalg.solve(
        moments[1:, 1:] + np.diag([0, 0, *residual / widths**2]), moments[0, 1:]
    )
    return means[0] - np.einsum("f,fij->ij", slopes, means[1:]), slopes
