"""emcee moves whose random numbers come from the seed, the step and the walker alone.

A walker's blob is its target's `describe`.
"""

from collections.abc import Callable
from typing import Any

import emcee
import numpy as np

from hpc_lens.arrays import Bools
from hpc_lens.sampling.protocol import stream
from hpc_lens.sampling.warmup import SAMPLING


class StretchMove(emcee.moves.StretchMove):
    """Goodman & Weare's (2010) move, as in the paper."""

    def __init__(self, seed: int, step: int) -> None:
        super().__init__()
        self.seed, self.step = seed, step

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, Bools]:
        random = np.random.RandomState(stream(self.seed, SAMPLING, self.step).bit_generator)
        self.step += 1
        return super().propose(model._replace(random=random), state)


class HamiltonianMove(emcee.moves.Move):
    """Walkers are independent, so one task takes a walker through `steps` steps, and the move
    hands them to emcee one at a time."""

    def __init__(self, walk: Callable[[tuple], tuple], seed: int, steps: range) -> None:
        self.walk, self.seed, self.steps = walk, seed, steps
        self.ahead: Any = None

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, Bools]:
        if self.ahead is None:
            walkers = enumerate(zip(state.coords, state.log_prob, state.blobs, strict=True))
            tasks = [(self.seed, walker, self.steps, *now) for walker, now in walkers]
            paths = zip(*model.map_fn(self.walk, tasks), strict=True)
            self.ahead = zip(*(np.stack(path, axis=1) for path in paths), strict=True)
        coords, log_prob, blobs, accepted = next(self.ahead)
        return emcee.State(coords, log_prob=log_prob, blobs=blobs), accepted
