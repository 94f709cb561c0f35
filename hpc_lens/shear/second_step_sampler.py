"""Metropolis chains over a theory's parameters, given the draws of an earlier run."""

from functools import partial
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.errors import InputError
from hpc_lens.sampling.protocol import Draws, History, Pool, Shared, State, stream
from hpc_lens.shear.bands import covered_bands
from hpc_lens.shear.emulator import tabulate
from hpc_lens.shear.gibbs import Gibbs
from hpc_lens.shear.metropolis import Metropolis
from hpc_lens.shear.model import ShearModel
from hpc_lens.shear.second_step import StoredSpectra

PROPOSALS = 60
"""In each stored step."""
WARM_UP = 20

_FIT, _WARM_UP, _SAMPLE = range(3)


class _Task(NamedTuple):
    walk: Shared[Metropolis]
    scatter: Floats
    theta: Floats
    proposal: Floats
    seed: int
    walker: int
    steps: range


def _run(task: _Task) -> list[tuple[Floats, float]]:
    rows, theta = [], task.theta
    for step in task.steps:
        rng = stream(task.seed, _SAMPLE, task.walker, step)
        theta, log_p = task.walk.get().walk(theta, task.proposal, task.scatter, PROPOSALS, rng)
        rows.append((theta, log_p))
    return rows


class SecondStepSampler:
    """A `Sampler` whose walkers are independent chains. It samples no maps."""

    stage = "sampling"

    def __init__(self, model: ShearModel, walkers: int, seed: int) -> None:
        if model.theory is None or model.draws is None:
            raise InputError("a second step needs a theory and the draws of an earlier run")
        self.model, self.walkers, self.seed = model, walkers, seed
        self._theory, self._draws = model.theory, model.draws
        self.names = model.theory.names
        self.bounds = model.theory.bounds
        self.periods = np.zeros(len(self.names))

    def attach(self, pool: Pool, state: State | None) -> None:
        self._pool, self._emulator = pool, tabulate(self.model, pool, state)
        self._state = dict(state or self._start())
        shares, modes = self._state["shares"], self._state["modes"]
        self._walk = pool.share(partial(Metropolis, self._emulator, shares, modes))

    def _start(self) -> State:
        """Rebuild the likelihood, and warm each chain up from a draw of the prior."""
        gibbs = Gibbs(self.model)
        covered = covered_bands(self._theory, gibbs.bands)
        stored = StoredSpectra(gibbs, covered, self._draws, self.model.anchor)
        modes, scatter = stored.fit(self._emulator, stream(self.seed, _FIT))
        walk = Metropolis(self._emulator, stored.shares, modes)
        chains = []
        for index in range(self.walkers):
            rng = stream(self.seed, _WARM_UP, index)
            theta = walk.start(rng)
            for _ in range(WARM_UP):
                theta = walk.walk(theta, walk.proposal(theta), scatter, PROPOSALS, rng)[0]
            chains.append((theta, walk.proposal(theta)))
        thetas, proposals = map(np.array, zip(*chains, strict=True))
        state = {"shares": stored.shares, "modes": modes, "scatter": scatter, "steps": np.array(0)}
        return state | {"theta": thetas, "proposal": proposals} | self._emulator.state()

    def advance(self, steps: int) -> Draws:
        state = self._state
        span = range(int(state["steps"]), int(state["steps"]) + steps)
        tasks = [
            _Task(self._walk, state["scatter"], theta, proposal, self.seed, index, span)
            for index, (theta, proposal) in enumerate(
                zip(state["theta"], state["proposal"], strict=True)
            )
        ]
        results = self._pool.map(_run, tasks)
        chain, log_prob = (
            np.array([[row[part] for row in rows] for rows in results]).swapaxes(0, 1)
            for part in range(2)
        )
        state |= {"theta": chain[-1].copy(), "steps": np.array(span.stop)}
        return Draws(chain, log_prob, np.ones(log_prob.shape, dtype=bool), {})

    def state(self) -> State:
        return dict(self._state)

    def objections(self, history: History) -> list[str]:
        return []

    def finish(self, history: History) -> State:
        return {}
