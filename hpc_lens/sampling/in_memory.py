"""A short run that needs no file, for results that are kept inside another run's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.runtime.runfile import EVERYTHING
from hpc_lens.sampling.diagnostics import Describer
from hpc_lens.sampling.protocol import Pool, Sampler, State
from hpc_lens.sampling.stopping import StoppingRule, next_check

KEPT_STEPS = 250


@dataclass
class HeldSteps:
    arrays: State

    @property
    def steps(self) -> int:
        return len(self.arrays.get("chain", ()))

    def read(
        self, name: str, steps: slice = EVERYTHING, columns: slice | Sequence[int] = EVERYTHING
    ) -> np.ndarray:
        rows = self.arrays[name][steps]
        return np.array(rows[:, :, columns] if rows.ndim > 2 else rows)

    def pick(self, steps: Ints, walkers: Ints) -> Floats:
        return self.arrays["chain"][steps, walkers]


def prefixed(prefix: str, state: State) -> State:
    return {f"{prefix}.{name}": value for name, value in state.items()}


def within(prefix: str, state: State) -> State:
    """The inverse of `prefixed`."""
    start = len(prefix) + 1
    return {name[start:]: value for name, value in state.items() if name[:start] == f"{prefix}."}


def converge(sampler: Sampler, pool: Pool, ess: float, most_steps: int) -> State:
    """`converged`, `acceptance`, the thinned `steps.*`, `statistics.*` and `results.*`."""
    sampler.attach(pool, None)
    describer = Describer(sampler.walkers, sampler.periods, ess)
    history, rule, converged = HeldSteps({}), StoppingRule(describer, pool), False
    accepted = 0
    while history.steps < most_steps and not converged:
        pause = next_check(history.steps + 1, sampler.walkers)
        if draws := sampler.advance(pause - history.steps):
            for name, rows in draws.stored().items():
                history.arrays[name] = np.concatenate([history.arrays.get(name, rows[:0]), rows])
            accepted += int(draws.accepted.sum())
            converged = rule.is_met(history) and not sampler.objections(history)
    thin = -(-history.steps // KEPT_STEPS)
    return (
        {"converged": np.array(converged)}
        | {"acceptance": np.array(accepted / history.steps / sampler.walkers)}
        | prefixed("steps", {name: rows[::thin] for name, rows in history.arrays.items()})
        | prefixed("statistics", describer.everything(history, pool))
        | prefixed("results", sampler.finish(history))
    )
