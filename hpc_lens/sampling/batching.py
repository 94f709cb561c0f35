"""Pools that wrap another."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from hpc_lens.sampling.protocol import Pool, Shared, State
from hpc_lens.sampling.target import Target


class Batched:
    """A pool that gives each worker so many `turns` in a map, however many items there are."""

    def __init__(self, pool: Pool, turns: int = 1) -> None:
        self.pool, self.turns = pool, turns

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        items = list(items)
        size = max(-(-len(items) // (self.pool.size * self.turns)), 1)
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
