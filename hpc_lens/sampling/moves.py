"""emcee moves whose random numbers come from the seed, the step and the walker alone.

A walker's blob is its target's `describe`.
"""

from collections.abc import Callable, Iterable
from functools import partial
from math import log
from typing import Any

import emcee
import numpy as np

from hpc_lens.arrays import Bools, Floats
from hpc_lens.sampling.hamiltonian import Tuning, point_at, transition
from hpc_lens.sampling.protocol import Pool, Shared, State, stream
from hpc_lens.sampling.target import Target
from hpc_lens.sampling.warmup import SAMPLING


def score(shared: Shared[Target], u: Floats) -> tuple[float, Floats]:
    """emcee's log-probability function, with its blob."""
    target = shared.get()
    return (target.exact or target.log_density)(u), target.describe(u)


class Batched:
    """A pool that gives each worker one task per map, however many walkers there are."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        items = list(items)
        size = -(-len(items) // self.pool.size)
        batches = [items[first : first + size] for first in range(0, len(items), size)]
        results = self.pool.map(partial(_each, function), batches)
        return [result for batch in results for result in batch]


def _each(function: Callable[[Any], Any], batch: list[Any]) -> list[Any]:
    return [function(item) for item in batch]


class Counting:
    """A pool that adds up, in a state's `engine_calls`, the evaluations that its tasks make."""

    def __init__(self, pool: Pool, target: Shared[Target], state: State) -> None:
        self.pool, self.target, self.state = pool, target, state
        self.size, self.share = pool.size, pool.share

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any]) -> list[Any]:
        replies = self.pool.map(partial(_counted, self.target, function), tasks)
        total = self.state.get("engine_calls", 0) + sum(calls for _, calls in replies)
        self.state["engine_calls"] = np.array(total)
        return [result for result, _ in replies]


def _counted(target: Shared[Target], function: Callable[[Any], Any], task: Any) -> tuple[Any, int]:
    before = target.get().calls
    return function(task), target.get().calls - before


class StretchMove(emcee.moves.StretchMove):
    """Goodman & Weare's (2010) move, as in the paper."""

    def __init__(self, seed: int, step: int) -> None:
        super().__init__()
        self.seed, self.step = seed, step

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, Bools]:
        random = np.random.RandomState(stream(self.seed, SAMPLING, self.step).bit_generator)
        self.step += 1
        return super().propose(model._replace(random=random), state)


def walk(
    shared: Shared[Target], tuning: Shared[Tuning], repeats: int, task: tuple
) -> tuple[Floats, Floats, Floats, Bools]:
    """Consecutive steps of one walker: its positions, log densities, blobs and acceptances.

    A step is `repeats` transitions. They are reversible, so their end is a valid proposal for a
    target's `exact` density, accepted by the change in its ratio to the one that they sampled.
    """
    seed, walker, steps, u, log_density, blob = task
    target, rows = shared.get(), []
    calls, point = target.calls, point_at(target, u)
    target.calls = calls  # or the count would depend on how the steps are divided into tasks
    for step in steps:
        rng, end, moved = stream(seed, SAMPLING, step, walker), point, False
        for _ in range(repeats):
            end, accepted = transition(target, tuning.get(), end, rng)
            moved |= accepted
        proposed = end.log_density
        if moved and target.exact:
            proposed = target.exact(end.u)
            odds = (proposed - end.log_density) - (log_density - point.log_density)
            moved = log(1 - rng.random()) < odds
        if moved:
            point, log_density, blob = end, proposed, target.describe(end.u)
        rows.append((point.u, log_density, blob, moved))
    return tuple(map(np.array, zip(*rows, strict=True)))  # type: ignore[return-value]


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
