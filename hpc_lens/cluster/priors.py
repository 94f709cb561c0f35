"""Prior distributions of single parameters, as plain data."""

from dataclasses import dataclass
from math import inf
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


Value = float | Prior
"""A parameter is fixed at a number or free under a prior."""
