"""What is kept of the sampled maps: running sums and a thinned sample, both of fixed size."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.shear.model import ShearModel


def sample_size(model: ShearModel) -> int:
    """The thinned sample holds between half this many maps and this many: about 64 MB at most."""
    return int(np.clip(2**22 // model.noise.size, 2, 16))


def quantum(model: ShearModel) -> float:
    """The power of two to which maps are rounded before they are summed.

    Whole numbers add exactly, so the sums do not depend on how the work was divided. Rounding
    adds under 1e-6 of the smallest noise variance to a pixel's variance.
    """
    return float(2.0 ** np.floor(np.log2(np.sqrt(model.noise.min()) / 1024)))


def keeper(step: int, total: int, chains: int, size: int) -> int | None:
    """The chain whose map at `step` belongs to the thinned sample of `total` steps, if any."""
    stride = 1 << ((total - 1) // size).bit_length()
    return None if step % stride else step.bit_count() % chains


@dataclass(frozen=True)
class Maps:
    """Posterior maps (bins, 4, ny, nx): gamma_1, gamma_2, and the E and B convergence."""

    mean: Floats
    variance: Floats
    sample: np.ndarray
    """(draws, bins, 4, ny, nx), spread over the whole run."""
    count: int
    """How many draws the mean and variance hold."""


def maps_of_state(model: ShearModel, state: Mapping[str, np.ndarray]) -> Maps:
    """The maps of a sampler's saved state, which must be past its warm-up."""
    count = int(state["steps"]) * len(state["powers"])
    first, second = state["sums"] / count
    variance = np.maximum(second - first**2, 0) * count / max(count - 1, 1)
    unit = quantum(model)
    return Maps(first * unit, variance * unit**2, state["sample"], count)
