"""The reference: a mixture of Student's t distributions, with an HMC metric for each component."""

from math import exp, lgamma, log, log1p, pi
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.jit import kernel

FREEDOM = 4  # degrees beyond the dimension; tails that are too light would trap a replica


class Tuning(NamedTuple):
    """Each field has an entry for each component."""

    weight: Floats
    centre: Floats
    spread: Floats
    """Cholesky factors of the covariances."""
    factor: Floats
    """F, where F F^T is the inverse mass matrix."""
    step: Floats
    duration: Floats
    strongest: Floats
    """The longest force, under that metric, that a trajectory heeds in full."""

    def only(self, components: list[int] | Ints) -> Tuning:
        return Tuning(*(entries[components] for entries in self))


@kernel
def mixture_at(parts: tuple, u: Floats, force: Floats) -> tuple[float, Floats]:
    """The log density, and ln p(component | u). The gradient is added to any `force`."""
    centre, spread, log_norm, circular = parts
    count, size = centre.shape
    z, terms, pull = np.empty((count, size)), np.empty(count), np.empty(count)
    for k in range(count):
        square = 0.0
        for i in range(size):
            away = u[i] - centre[k, i]
            if circular[i]:
                away = (away + pi) % (2 * pi) - pi
            for j in range(i):
                away -= spread[k, i, j] * z[k, j]
            z[k, i] = away / spread[k, i, i]
            square += z[k, i] ** 2
        terms[k] = log_norm[k] - (size + FREEDOM / 2) * log1p(square / (size + FREEDOM))
        pull[k] = (2 * size + FREEDOM) / (size + FREEDOM + square)
    highest, total = terms.max(), 0.0
    for k in range(count):
        total += exp(terms[k] - highest)
    total = highest + log(total)
    for k in range(count):
        terms[k] -= total
        for i in range(len(force) - 1, -1, -1):
            solved = z[k, i] / spread[k, i, i]
            force[i] -= exp(terms[k]) * pull[k] * solved
            for j in range(i):
                z[k, j] -= spread[k, i, j] * solved
    return total, terms


class Reference:
    """Along a circular coordinate, each component ends half a turn from its centre."""

    def __init__(self, tuning: Tuning, circular: Bools) -> None:
        size, weight = len(circular), tuning.weight / tuning.weight.sum()
        self._freedom = nu = size + FREEDOM
        constant = lgamma((nu + size) / 2) - lgamma(nu / 2) - size / 2 * log(nu * pi)
        log_norm = np.log(weight) - np.log(tuning.spread.diagonal(0, 1, 2)).sum(axis=1) + constant
        self.parts = (
            *map(np.ascontiguousarray, (tuning.centre, tuning.spread)),
            log_norm,
            circular,
        )
        self._below, self._turns = weight.cumsum()[:-1], np.flatnonzero(circular)
        self._no_force = np.empty(0)

    def at(self, u: Floats) -> tuple[float, Floats]:
        return mixture_at(self.parts, u, self._no_force)

    def likeliest(self, draws: Floats) -> Ints:
        """The component of each row."""
        return np.array([self.at(u)[1].argmax() for u in np.ascontiguousarray(draws)])

    def draw(self, rng: np.random.Generator) -> Floats | None:
        """None if it falls beyond the end of a component."""
        centre, spread, *_ = self.parts
        k, scale = self._below.searchsorted(rng.random()), self._freedom / 2
        away = spread[k].dot(rng.standard_normal(centre.shape[1]))
        away *= (scale / rng.standard_gamma(scale)) ** 0.5
        beyond = len(self._turns) and np.abs(away[self._turns]).max() >= pi
        return None if beyond else np.asarray(centre[k] + away)
