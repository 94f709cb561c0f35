"""A Metropolis walk over a theory's parameters, under a product of Wishart likelihoods."""

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.shear.emulator import Emulator
from hpc_lens.shear.matrices import log_wisharts


class Metropolis:
    """Each of (kinds, bands) blocks has `counts` modes of covariance `shares` C_EE(theta) + I."""

    def __init__(self, emulator: Emulator, shares: Floats, counts: Floats) -> None:
        self._emulator, self._shares, self._counts = emulator, shares, counts.ravel()
        self._low, self._high = emulator.bounds.T
        self._shape = -1, *shares.shape[-2:]

    def start(self, rng: np.random.Generator) -> Floats:
        return rng.uniform(self._low, self._high, len(self._low))

    def log_likelihood(self, theta: Floats, scatter: Floats) -> float:
        return log_wisharts(self._powers(theta), scatter.reshape(self._shape), self._counts)

    def proposal(self, theta: Floats) -> Floats:
        """A root of the covariance that the Fisher matrix at theta and the prior's widths give."""
        widths = self._high - self._low
        steps = 1e-4 * widths * np.where(theta > self._low + widths / 2, -1, 1)
        centre = self._powers(theta)
        moved = np.array([self._powers(point) for point in theta + np.diag(steps)])
        slopes = (moved - centre) / steps[:, None, None, None]
        whitened = np.linalg.solve(centre + np.eye(centre.shape[-1]), slopes)
        fisher = np.einsum("b,mbij,nbji->mn", self._counts / 2, whitened, whitened)
        return np.linalg.cholesky(np.linalg.inv(fisher + np.diag(12 / widths**2)))

    def walk(
        self, theta: Floats, proposal: Floats, scatter: Floats, count: int, rng: np.random.Generator
    ) -> tuple[Floats, float]:
        """The position after `count` proposals, and its log-likelihood."""
        # Steps of mixed lengths follow a curved degeneracy, whose width the Fisher matrix misses.
        lengths = 2.4 / np.sqrt(len(theta)) * 4 ** rng.uniform(-0.75, 0.25, (count, 1))
        steps = lengths * rng.standard_normal((count, len(theta))) @ proposal.T
        current = self.log_likelihood(theta, scatter)
        for step, slack in zip(steps, rng.standard_exponential(count), strict=True):
            trial = theta + step
            if ((self._low < trial) & (trial < self._high)).all():
                log_p = self.log_likelihood(trial, scatter)
                if log_p > current - slack:
                    theta, current = trial, log_p
        return theta, current

    def _powers(self, theta: Floats) -> Floats:
        return (self._emulator(theta) * self._shares).reshape(self._shape)
