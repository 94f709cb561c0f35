"""Cosmological parameters that are sampled with the maps, in place of the band powers."""

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.shear.emulator import Emulator, covered_bands
from hpc_lens.shear.gibbs import Gibbs
from hpc_lens.shear.matrices import log_wisharts
from hpc_lens.shear.model import Theory

PROPOSALS = 10
"""Metropolis steps in each sweep."""


def with_leakage(e_modes: Floats, leakage: Floats) -> Floats:
    """(..., bands, p, p): the powers of a pure E field, whose only B modes come from aliasing."""
    bins = e_modes.shape[-1]
    powers = np.zeros((*e_modes.shape[:-2], 2 * bins, 2 * bins))
    powers[..., :bins, :bins] = e_modes
    powers[..., bins:, bins:] = e_modes * leakage[:, None, None]
    return powers


class DirectCosmology:
    """The `Predictor` of a theory: Metropolis steps under p(theta | u), with s integrated out."""

    def __init__(self, theory: Theory, emulator: Emulator, gibbs: Gibbs) -> None:
        bands = gibbs.bands
        self.covered = np.zeros(len(bands.counts), dtype=bool)
        self.covered[bands.reported] = covered_bands(theory, bands)
        self._emulator = emulator
        self._low, self._high = emulator.bounds.T
        self._leakage = bands.leakage[self.covered]
        self._to_power = gibbs.to_power[self.covered]
        self._counts = gibbs.counts[self.covered]

    def start(self, rng: np.random.Generator) -> Floats:
        return rng.uniform(self._low, self._high)

    def powers(self, theta: Floats) -> Floats:
        return with_leakage(self._emulator(theta), self._leakage) / self._to_power

    def proposal(self, theta: Floats) -> Floats:
        """A root of the covariance that the Fisher matrix at theta and the prior's widths give."""
        widths = self._high - self._low
        steps = 1e-4 * widths * np.where(theta > self._low + widths / 2, -1, 1)
        centre = self.powers(theta)
        slopes = (self.powers(theta + np.diag(steps)) - centre) / steps[:, None, None, None]
        whitened = np.linalg.solve(centre + np.eye(centre.shape[-1]), slopes)
        fisher = np.einsum("b,mbij,nbji->mn", self._counts / 2, whitened, whitened)
        return np.linalg.cholesky(np.linalg.inv(fisher + np.diag(12 / widths**2)))

    def update(
        self, theta: Floats, proposal: Floats, scatter: Floats, rng: np.random.Generator
    ) -> Floats:
        # Steps of mixed lengths follow a curved degeneracy, whose width the Fisher matrix misses.
        lengths = 2.4 / np.sqrt(len(theta)) * 4 ** rng.uniform(-1, 0.25, (PROPOSALS, 1))
        steps = lengths * rng.standard_normal((PROPOSALS, len(theta))) @ proposal.T
        current = log_wisharts(self.powers(theta), scatter, self._counts)
        for step, slack in zip(steps, rng.standard_exponential(PROPOSALS), strict=True):
            trial = theta + step
            if ((self._low < trial) & (trial < self._high)).all():
                log_p = log_wisharts(self.powers(trial), scatter, self._counts)
                if log_p > current - slack:
                    theta, current = trial, log_p
        return theta
