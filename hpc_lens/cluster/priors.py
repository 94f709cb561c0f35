"""Prior distributions of single parameters, as plain data."""

from dataclasses import dataclass, replace
from math import inf, sqrt
from statistics import NormalDist
from typing import Literal


@dataclass(frozen=True)
class Prior:
    """A distribution on [low, high].

    A Gaussian with a finite bound is truncated. A periodic prior is uniform, and its two bounds
    are the same point. Every prior is further cut to its parameter's physical range.
    """

    kind: Literal["uniform", "gaussian", "log-uniform", "periodic"]
    low: float = -inf
    high: float = inf
    mean: float = 0.0
    sd: float = 1.0
    start: float | None = None
    """The value that `evaluate` uses, in bounds or not. None means the median."""

    def centre(self) -> float:
        """The start value, or else the median."""
        return self.median() if self.start is None else self.start

    def median(self) -> float:
        if self.kind == "gaussian":
            normal = NormalDist(self.mean, self.sd)
            half = (normal.cdf(self.low) + normal.cdf(self.high)) / 2
            return (
                normal.inv_cdf(half) if 0 < half < 1 else min(max(self.mean, self.low), self.high)
            )
        return (
            sqrt(self.low * self.high) if self.kind == "log-uniform" else (self.low + self.high) / 2
        )

    def folded(self, period: float) -> Prior:
        """Uniform over one period, if it covers one: the rest holds only copies of the same lens.

        A Gaussian half a period wide wraps to within 1.5% of that.
        """
        flat = self.kind != "gaussian" or self.sd >= period / 2
        if not (period and flat and self.high - self.low >= period * (1 - 1e-9)):
            return self
        low = self.mean - period / 2 if self.kind == "gaussian" else self.low
        return replace(self, kind="periodic", low=low, high=low + period, mean=0.0, sd=1.0)


Value = float | Prior
"""A parameter is fixed at a number or free under a prior."""
