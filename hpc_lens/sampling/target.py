"""What the moves, the search and the warm-up need to know about a distribution."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from hpc_lens.angles import nearest_copy
from hpc_lens.arrays import Bools, Floats

Factor = tuple[float, Floats]
"""A log density and its gradient."""


class Field(Protocol):
    """What a trajectory feels of a density over unbounded coordinates u. It may have walls, beyond
    which its logarithm is minus infinity."""

    circular: Bools
    """Coordinates that repeat every 2 pi."""

    def gradient(self, u: Floats) -> Factor: ...

    def wall_normals(self) -> Iterator[Floats]:
        """A direction across each wall that the u last given to `gradient` lies beyond.

        They must depend on that u alone. They need not be accurate, nor point a particular way.
        """


class Density(Field, Protocol):
    """What the walkers sample."""

    exact: Callable[[Floats], float] | None
    """The costly log density that is to be sampled, where `log_density` only stands in for it."""
    calls: int
    """How often this copy has evaluated the density that is to be sampled."""

    def log_density(self, u: Floats) -> float: ...

    def describe(self, u: Floats) -> Floats:
        """The parameters that the chain keeps for u, then what takes the log density to theirs."""


class Target(Density, Protocol):
    """A posterior whose prior has about unit width in each coordinate."""

    primary: Bools
    """Coordinates that a search varies first, while the others stay at zero."""

    def factors(self, u: Floats) -> tuple[Factor, Factor]:
        """The normalised prior, and the likelihood."""

    def gradient(self, u: Floats) -> Factor:
        (log_prior, restoring), (log_likelihood, force) = self.factors(u)
        return log_prior + log_likelihood, force + restoring

    def draw_unit(self, rng: np.random.Generator) -> Floats:
        """A draw from the prior."""

    def residuals(self, u: Floats, softening: float) -> Floats:
        """A least-squares stand-in without walls: smooth at softening 1, and faithful near 0."""

    def unmet(self, u: Floats) -> Bools:
        """Which residuals would have to shrink for u to be inside the walls."""


def offset(u: Floats, centre: Floats, circular: Bools) -> Floats:
    """u - centre, the short way round for circular coordinates."""
    difference = u - centre
    if circular.any():
        difference[..., circular] = nearest_copy(difference[..., circular], 0.0, 2 * np.pi)
    return difference
