"""A run's chain, as exports and plots need it."""

from pathlib import Path

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.errors import InputError
from hpc_lens.products.run import Run


def unwrapped(run: Run, steps: slice, columns: slice | list[int] = slice(None)) -> Floats:
    """Part of the chain, with each angle within half a turn of its median.

    Otherwise a posterior that straddles the ends of a periodic prior would look like two.
    """
    values, periods = run.read("chain", steps, columns), run.periods[columns]
    for column in np.flatnonzero(periods):
        offsets = values[..., column] - run.statistics["median"][columns][column]
        values[..., column] -= periods[column] * np.round(offsets / periods[column])
    return values


def check_not_run(output: Path, run: Run) -> None:
    """Not even --force may put a product in its own run's place."""
    if output.exists() and output.samefile(run.path):
        raise InputError("this is the run itself; choose another name", output)
