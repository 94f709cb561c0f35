"""emcee moves whose random numbers come from the seed, the step and the walker alone.

A walker's blob is its target's `describe`.
"""

from collections.abc import Callable, Iterable
from typing import Any

import emcee
import numpy as np

from hpc_lens.arrays import Bools
from hpc_lens.sampling.protocol import stream
from hpc_lens.sampling.search import SAMPLING


class StretchMove(emcee.moves.StretchMove):
    """Goodman & Weare's (2010) move, as in the paper."""

    def __init__(self, seed: int, step: int) -> None:
        super().__init__()
        self.seed, self.step = seed, step

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, Bools]:
        random = np.random.RandomState(stream(self.seed, SAMPLING, self.step).bit_generator)
        self.step += 1
        return super().propose(model._replace(random=random), state)


class TemperedMove(emcee.moves.Move):
    """Walkers are independent, so one task takes a walker and its ladder through a block of steps,
    and the move hands them to emcee one at a time."""

    def __init__(self, walk: Callable[[tuple], tuple], repeats: int, ladders: Iterable) -> None:
        self.walk, self.repeats, self.ladders = walk, repeats, ladders
        self.ahead: Any = None

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, Bools]:
        if self.ahead is None:
            walkers = zip(state.coords, state.log_prob, state.blobs, self.ladders, strict=True)
            tasks = [(w, self.repeats, *now, *own) for w, (*now, own) in enumerate(walkers)]
            paths, self.ladders = zip(*model.map_fn(self.walk, tasks), strict=True)
            columns = (np.stack(column, axis=1) for column in zip(*paths, strict=True))
            self.ahead = zip(*columns, strict=True)
        coords, log_prob, blobs = next(self.ahead)
        return emcee.State(coords, log_prob, blobs), (coords != state.coords).any(axis=1)
