"""Independent Gibbs chains over a shear model, run as pool tasks."""

from dataclasses import dataclass, fields, replace
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.errors import InputError
from hpc_lens.sampling.protocol import Draws, History, Pool, Shared, State, stream
from hpc_lens.shear.anchor import measure_anchor
from hpc_lens.shear.bands import lay_out, observed_fraction
from hpc_lens.shear.direct import DirectCosmology
from hpc_lens.shear.emulator import Emulator, tabulate
from hpc_lens.shear.gibbs import WELL_COVERED, Chain, Gibbs
from hpc_lens.shear.model import ShearModel
from hpc_lens.shear.moments import keeper, quantum, sample_size
from hpc_lens.shear.nulls import run_null_tests

MOVES = ("collapsed", "gibbs")
"""The default scheme, and the paper's."""
CHAINS, MAX_CHAINS = 4, 256
ANCHOR_SWEEPS = 2400
"""Over all chains."""
MAX_CHAIN_CELLS = 2**26
"""Padded pixels, times bins, times chains. The master needs about 100 bytes for each."""
PIECE = 4_000_000
"""Cells times sweeps in one piece of the warm-up: about half a second for each chain."""

_START, _WARM_UP, _SAMPLE, _ANCHOR = range(4)


@dataclass(frozen=True)
class _Task:
    worker: Shared[_Worker]
    index: int
    chain: Chain | None
    phase: int
    steps: range
    keep: tuple[int, ...] = ()
    """The steps whose maps join the thinned sample."""


class _Result(NamedTuple):
    chain: Chain
    rows: list[tuple[Floats, float, Floats]]
    """Each step's parameters, ln p(d | s) and scatter."""
    sums: Floats | float
    maps: dict[int, np.ndarray]


class _Worker:
    def __init__(self, model: ShearModel, moves: str, seed: int, emulator: Emulator | None) -> None:
        self.model, self.moves, self.seed = model, moves, seed
        self.gibbs = Gibbs(model)
        if model.theory and emulator:
            self.gibbs.predict_with(DirectCosmology(model.theory, emulator, self.gibbs))

    def stream(self, *key: int) -> np.random.Generator:
        """Half of a sweep goes on random numbers, and SFC64 makes them fastest."""
        return np.random.Generator(np.random.SFC64(stream(self.seed, *key).integers(2**63, size=4)))

    def step(self, chain: Chain, rng: np.random.Generator) -> Floats:
        scatter = self.gibbs.step(chain, rng, self.model.sweeps_per_step, self.moves == "collapsed")
        # The fields travel in single precision. Every step rounds them, wherever a task ends.
        for field in chain.signal, chain.messenger:
            field[...] = field.astype(np.float32)
        return scatter

    def run(self, task: _Task) -> _Result:
        gibbs = self.gibbs
        if task.chain is None:
            chain = gibbs.start(self.stream(_START, task.index))
        else:
            chain = _stored_as(task.chain, np.float64)
        if task.phase == _WARM_UP:
            for step in task.steps:
                if gibbs.predictor:
                    chain.proposal = gibbs.predictor.proposal(chain.theta)
                self.step(chain, self.stream(_WARM_UP, task.index, step))
            return _Result(_stored_as(chain, np.float32), [], 0.0, {})

        sums = np.zeros(_sums_shape(self.model))
        result, unit = _Result(chain, [], sums, {}), quantum(self.model)
        for step in task.steps:
            rng = self.stream(_SAMPLE, task.index, step)
            scatter = self.step(chain, rng)
            maps, log_likelihood = gibbs.maps(chain, rng)
            if step in task.keep:
                result.maps[step] = maps.astype(np.float32)
            whole = np.rint(maps / unit)
            sums[0] += whole
            sums[1] += whole * whole
            powers = gibbs.bands.pack(chain.powers * gibbs.to_power)
            values = chain.theta if gibbs.predictor else powers
            result.rows.append((values, log_likelihood, gibbs.bands.pack(scatter)))
        return result._replace(chain=_stored_as(chain, np.float32))


def _stored_as(chain: Chain, dtype: type) -> Chain:
    return replace(
        chain, signal=chain.signal.astype(dtype), messenger=chain.messenger.astype(dtype)
    )


def _run(task: _Task) -> _Result:
    return task.worker.get().run(task)


def _anchor(task: _Task) -> Floats:
    worker = task.worker.get()
    assert task.chain is not None
    chain, rng = _stored_as(task.chain, np.float64), worker.stream(_ANCHOR, task.index)
    return measure_anchor(worker.gibbs, chain, len(task.steps), rng)


def chain_count(walkers: int | None) -> int:
    if walkers is not None and not 2 <= walkers <= MAX_CHAINS:
        raise InputError(f"a shear model needs --walkers from 2 to {MAX_CHAINS}, not {walkers}")
    return walkers or CHAINS


def _sums_shape(model: ShearModel) -> tuple[int, ...]:
    return 2, model.bins, 4, *model.noise.shape[1:]


class ShearSampler:
    """A `Sampler` whose walkers are chains. The stored parameters are the band powers, or the
    cosmological parameters if the model has a theory.

    `log_prob` is ln p(d | s) without its constant. A run of band powers also stores `scatter`,
    each band's sum of u u^T, from which a second step rebuilds the likelihood of the spectra.
    """

    def __init__(
        self, model: ShearModel, moves: str | None = None, walkers: int | None = None, seed: int = 0
    ) -> None:
        self.model, self.moves, self.seed = model, moves or MOVES[0], seed
        self.walkers = chain_count(walkers)
        if self.moves not in MOVES:
            raise InputError(f"a shear model's --moves is collapsed or gibbs, not {moves}")
        if self.moves == "gibbs" and model.theory:
            raise InputError("--moves gibbs samples band powers only: drop it to fit a cosmology")
        if self.moves == "gibbs" and model.spectra.prior == "pooled":
            raise InputError(
                "--moves gibbs draws each band alone, so it cannot sample the pooled prior: drop "
                'it, or write prior = "auto-powers" under [spectra]'
            )
        self._grid, self._bands = lay_out(model)
        most = MAX_CHAIN_CELLS // (self._grid.ell.size * model.bins)
        if self.walkers > most:
            raise InputError(f"on this grid, memory limits --walkers to {most}, not {self.walkers}")
        if model.theory:
            self.names = model.theory.names
            self.bounds = model.theory.bounds
        else:
            self.names = self._bands.names
            self.bounds = np.tile([-np.inf, np.inf], (len(self.names), 1))
        self.periods = np.zeros(len(self.names))
        self._warmed, self._warm_up = 0, 1

    @property
    def stage(self) -> str:
        done = self._warmed / self._warm_up
        return "sampling" if done >= 1 else f"warming up, {done:.0%}"

    def attach(self, pool: Pool, state: State | None) -> None:
        model, self._pool = self.model, pool
        self._emulator = tabulate(model, pool, state) if model.theory else None
        self._worker = pool.share(partial(_Worker, model, self.moves, self.seed, self._emulator))
        self._chains: list[Chain | None] = [None] * self.walkers
        self._steps = self._warmed = 0
        self._sums = np.zeros(_sums_shape(model))
        self._sample: dict[int, np.ndarray] = {}
        if state is None:
            sweeps = Gibbs(model).warm_up_sweeps(self.moves == "collapsed")
            self._warm_up = ceil(sweeps / model.sweeps_per_step)
            return
        self._warmed, self._warm_up = state["warm_up"].tolist()
        self._steps, self._sums = int(state["steps"]), state["sums"].copy()
        self._sample = dict(zip(state["sample_steps"].tolist(), state["sample"], strict=True))
        if self._warmed:
            state = {"latent": np.empty((self.walkers, 0))} | state  # format 1 has none
            parts = [state[part.name] for part in fields(Chain)]
            self._chains = [Chain(*arrays) for arrays in zip(*parts, strict=True)]

    def advance(self, steps: int) -> Draws | None:
        if self._warmed < self._warm_up:
            cost = self._grid.ell.size * self.model.bins * self.model.sweeps_per_step
            end = min(self._warm_up, self._warmed + ceil(PIECE / cost))
            self._map(_WARM_UP, range(self._warmed, end), {})
            self._warmed = end
            return None

        total = self._steps + steps
        owner = partial(keeper, total=total, chains=self.walkers, size=sample_size(self.model))
        keepers = {step: owner(step) for step in range(self._steps, total)}
        results = self._map(_SAMPLE, range(self._steps, total), keepers)
        self._steps = total
        for result in results:
            self._sums = self._sums + result.sums
            self._sample |= result.maps
        kept = (step for step in sorted(self._sample) if owner(step) is not None)
        self._sample = {step: self._sample[step] for step in kept}
        chain, log_prob, scatter = (
            np.array([[row[part] for row in result.rows] for result in results]).swapaxes(0, 1)
            for part in range(3)
        )
        extras = {} if self.model.theory else {"scatter": scatter.astype(np.float32)}
        return Draws(chain, log_prob, np.ones(log_prob.shape, dtype=bool), extras)

    def _map(self, phase: int, steps: range, keepers: dict[int, int | None]) -> list[_Result]:
        tasks = [
            _Task(
                self._worker, i, chain, phase, steps, tuple(s for s in keepers if keepers[s] == i)
            )
            for i, chain in enumerate(self._chains)
        ]
        results = self._pool.map(_run, tasks)
        self._chains = [result.chain for result in results]
        return results

    def state(self) -> State:
        state = {
            "warm_up": np.array([self._warmed, self._warm_up]),
            "steps": np.array(self._steps),
            "sums": self._sums,
            "sample_steps": np.array(list(self._sample), dtype=np.int64),
            "sample": np.array(list(self._sample.values()), dtype=np.float32),
        }
        if self._warmed:
            for part in fields(Chain):
                state[part.name] = np.array([getattr(chain, part.name) for chain in self._chains])
        return state | (self._emulator.state() if self._emulator else {})

    def objections(self, history: History) -> list[str]:
        return []

    def finish(self, history: History) -> State:
        draws = history.read("chain", slice(None, None, max(1, history.steps // 100)))
        results = {"null_tests": run_null_tests(self.model, draws, self.state(), self.seed)}
        # At most an eighth of the run. A noisier anchor would do more harm than good.
        sweeps = min(self._steps * self.model.sweeps_per_step // 8, ANCHOR_SWEEPS // self.walkers)
        coupled = observed_fraction(self.model, self._grid) <= WELL_COVERED
        # Pooled powers lie so near a theory that an anchor would only add its noise.
        scattered = not self.model.theory and self.model.spectra.prior != "pooled"
        if coupled and scattered and sweeps * self.walkers >= ANCHOR_SWEEPS / 8:
            tasks = [
                _Task(self._worker, index, chain, _ANCHOR, range(sweeps))
                for index, chain in enumerate(self._chains)
            ]
            results["anchor"] = np.mean(self._pool.map(_anchor, tasks), axis=0)
        return results
