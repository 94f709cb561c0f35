"""How every engine counts lost images."""

import numpy as np

from hpc_lens.arrays import Bools, Floats


def image_term(chi2: Floats, lost: Bools, lost_penalty: float | None) -> float:
    """ln L without its normalisation, from each image's chi2.

    No image costs more than a lost one, so losing an image never improves a model.
    """
    if lost_penalty is None:
        return -np.inf if np.count_nonzero(lost) else -float(np.add.reduce(chi2)) / 2
    return -float(np.where(lost, lost_penalty, np.minimum(chi2 / 2, lost_penalty)).sum())
