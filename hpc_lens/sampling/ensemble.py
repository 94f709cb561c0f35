"""emcee's ensemble on a target: warm-up, then either move, through one pool."""

from functools import cached_property, partial
from math import ceil

import numpy as np

from hpc_lens.errors import EngineError, InputError
from hpc_lens.sampling.batching import Batched, Counting
from hpc_lens.sampling.protocol import Draws, Pool, Shared, State, stream
from hpc_lens.sampling.target import Target, offset
from hpc_lens.sampling.walking import disperse, score, score_one_turn, walk
from hpc_lens.sampling.warmup import DISPERSAL, LEAPS_PER_PIECE, SAMPLING, Guide, WarmUp
from hpc_lens.sampling.warp import Warped

WALKERS = 4  # by default; R-hat < 1.01 needs some 200 effective draws of each
CHAINS = 8  # the fewest in warm-up
CROWD = 64  # walkers


def walker_count(moves: str, size: int, walkers: int | None) -> int:
    """How many walkers to use on `size` parameters, given what the user asked for."""
    if moves not in ("hmc", "stretch"):
        raise InputError(f"moves must be hmc or stretch for a cluster, not {moves!r}")
    least, default = 2, WALKERS
    if moves == "stretch":
        least, default = max(2 * size, 4), 2 * size + 8
    if walkers is not None and walkers < least:
        raise InputError(f"{moves} needs at least {least} walkers here, not {walkers}")
    return walkers or default


class WalkerEnsemble:
    def __init__(
        self, pool: Pool, target: Shared[Target], moves: str, walkers: int, seed: int, state: State
    ) -> None:
        self.pool, self.state = Counting(pool, target, state), state
        self.moves, self.walkers, self.seed = moves, walkers, seed
        self.warm_up = WarmUp(
            self.pool, target, seed, max(walkers, CHAINS) if moves == "hmc" else CHAINS, state
        )

    @cached_property
    def density(self) -> Shared[Warped]:
        """The target in the walkers' coordinates, once the warm-up has settled them."""
        return self.pool.share(partial(Warped, self.warm_up.shared, self.warm_up.warp))

    @cached_property
    def guide(self) -> Shared[Guide]:
        return self.pool.share(partial(Guide, *self.warm_up.guide))

    @property
    def stage(self) -> str:
        return "sampling" if self.warm_up.phase == SAMPLING else self.warm_up.describe()

    def advance(self, steps: int) -> Draws | None:
        if self.warm_up.phase < DISPERSAL:
            self.warm_up.advance()
            return None
        if self.warm_up.phase == DISPERSAL:
            self._disperse()
            return None
        return self._sample(steps)

    def _disperse(self) -> None:
        """Put the walkers at the warm chains, and let them part and settle between the modes.

        A walker that the exact density rules out goes on until it does not.
        """
        state, warm = self.state, self.warm_up.tuning
        done = int(state.get("dispersed", 0))
        copies = self.walkers > len(state["mode"])
        length = ceil(float(state["memory"]) * (3 if copies or len(warm.step) > 1 else 0)) + 3
        leaps = warm.leaps()
        count = min(max(length - done, 3), ceil(LEAPS_PER_PIECE / leaps))
        walkers = state["walker"][np.arange(self.walkers) % len(state["walker"])]
        tasks = [(stream(self.seed, DISPERSAL, done, w), u, count) for w, u in enumerate(walkers)]
        pool = Batched(self.pool)
        walkers = np.array(pool.map(partial(disperse, self.density, self.guide), tasks))
        walkers = warm.centre[0] + offset(walkers, warm.centre[0], self.density.get().circular)
        state.update(walker=walkers, dispersed=np.array(done + count))
        if done + count >= length:
            scores = pool.map(partial(score, self.density), walkers)
            log_density, blobs = map(np.array, zip(*scores, strict=True))
            allowed = log_density > -np.inf
            if allowed.all():
                state.update(log_density=log_density, blobs=blobs, steps=np.array(0))
                state["phase"] = np.array(SAMPLING)
            elif allowed.any():
                walkers[~allowed] = np.resize(walkers[allowed], walkers[~allowed].shape)
            elif done > length + 30:
                raise EngineError("the engine rejects every model that the warm-up accepts")

    def _sample(self, steps: int) -> Draws:
        import emcee  # it loads scipy.stats, which the workers can do without

        from hpc_lens.sampling.moves import HamiltonianMove, StretchMove

        state, first = self.state, int(self.state["steps"])
        # A step that costs an exact density, or much of the master's time, should be independent.
        costly = self.density.get().exact or self.walkers > CROWD
        repeats = 1 + ceil(min(float(state["memory"]), 50)) if costly else 1
        move = (
            HamiltonianMove(
                partial(walk, self.density, self.guide, repeats),
                self.seed,
                range(first, first + steps),
            )
            if self.moves == "hmc"
            else StretchMove(self.seed, first)
        )
        sampler = emcee.EnsembleSampler(
            self.walkers,
            state["walker"].shape[1],
            partial(score_one_turn, self.density, self.state["centre"][0]),
            pool=self.pool if self.moves == "hmc" else Batched(self.pool),
            moves=move,
        )
        # emcee's wrapper prints a traceback for each walker that fails; a job gives one message.
        sampler.log_prob_fn = sampler.log_prob_fn.f
        start = emcee.State(state["walker"], log_prob=state["log_density"], blobs=state["blobs"])
        blobs, log_density, accepted = [], [], []
        before = start.coords
        for now in sampler.sample(
            start, iterations=steps, store=False, skip_initial_state_check=True
        ):
            blobs.append(now.blobs.copy())
            log_density.append(now.log_prob.copy())
            accepted.append((now.coords != before).any(axis=1))
            before = now.coords.copy()
        state.update(walker=now.coords, log_density=now.log_prob, blobs=now.blobs)
        state["steps"] = np.array(first + steps)
        kept = np.array(blobs)
        return Draws(kept[..., :-1], np.array(log_density) + kept[..., -1], np.array(accepted), {})
