"""emcee's ensemble on a target: warm-up, then either move, through one pool."""

from collections.abc import Iterable
from functools import cached_property, partial
from math import ceil

import numpy as np

from hpc_lens.errors import EngineError, InputError
from hpc_lens.sampling import verdict
from hpc_lens.sampling.batching import Batched, Counting
from hpc_lens.sampling.evidence import Evidence, log_evidence
from hpc_lens.sampling.protocol import Draws, Pool, Shared, State, stream
from hpc_lens.sampling.search import DISPERSAL, SAMPLING
from hpc_lens.sampling.target import Target, offset
from hpc_lens.sampling.tempering import DRAWN, RESTARTED, Guide
from hpc_lens.sampling.walking import disperse, score, score_one_turn, walk
from hpc_lens.sampling.warmup import LEAPS_PER_PIECE, WarmUp
from hpc_lens.sampling.warp import Warped

WALKERS = 4  # by default; R-hat < 1.01 needs some 200 effective draws of each
CHAINS = 8  # the fewest in warm-up
RECORDS = 4000  # of sweeps: the most that are kept, or 32 of each walker if that is more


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
        if "masses" not in state:  # format 1 has no ladders, so it warms up again
            state = {name: state[name] for name in ("steps", "engine_calls") if name in state}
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

    def objections(self) -> list[str]:
        """The stretch move has no ladders, so only R-hat can tell whether it mixes."""
        state = self.state
        if self.moves == "stretch" or len(state.get("records", ())) < 4:
            return []
        return list(verdict.objections(self.warm_up.guide, state["records"], state["restarts"]))

    def evidence(self) -> Evidence | None:
        records = self.state.get("records", np.zeros((0, 0, DRAWN + 1)))
        enough = len(records) >= 4 and records[..., DRAWN].sum() >= verdict.RESTARTS
        return log_evidence(self.state["betas"], records) if enough else None

    def _choose_ladders(self) -> None:
        """The populations start in different components where they can, so that they agree on the
        shares only if the walkers pass between those."""
        state, homes = self.state, self.state.pop("home")
        turns = [np.count_nonzero(homes[:chain] == own) for chain, own in enumerate(homes)]
        chosen = np.resize(np.argsort(turns, kind="stable"), self.walkers)
        chosen = chosen[np.argsort(homes[chosen], kind="stable")]
        state.update(ladders=state["ladders"][chosen], fresh=np.zeros_like(state["fresh"][chosen]))

    def _take(self, results: Iterable[tuple]) -> None:
        """Keep the ladders' states, and every n-th of their records so far, for a power of two."""
        state, (records, ladders, fresh) = self.state, map(np.array, zip(*results, strict=True))
        records, first = records.swapaxes(0, 1), int(state.get("recorded", 0))
        most, last = max(RECORDS // self.walkers, 32), first + len(records)
        before, now = (1 << (max(count - 1, 0) // most).bit_length() for count in (first, last))
        old = state.get("records", records[:0])[:: now // before]
        state.update(
            ladders=ladders,
            fresh=fresh,
            records=np.concatenate([old, records[-first % now :: now]]),
            recorded=np.array(last),
            restarts=np.array(state.get("restarts", 0) + int(records[..., RESTARTED].sum())),
        )

    def _disperse(self) -> None:
        """Let the walkers settle between the modes, and for the stretch move also part and find
        the evidence. A walker that the exact density rules out goes on until it does not."""
        state, guide = self.state, self.warm_up.guide
        if "home" in state:
            self._choose_ladders()
        done, stretch = int(state["done"]), self.moves == "stretch"
        length = ceil(float(state["memory"]) * 3 * (stretch or self.walkers < CHAINS)) + 1
        length = max(length, stretch * int(guide.period) * max(RECORDS // 4 // self.walkers, 4))
        count = min(max(length - done, 1), ceil(LEAPS_PER_PIECE / guide.cost()))
        ladders = enumerate(zip(state["ladders"], state["fresh"], strict=True))
        steps, state["done"] = range(done, done + count), np.array(done + count)
        tasks = [(stream(self.seed, DISPERSAL, done, w), *own, steps) for w, own in ladders]
        pool = Batched(self.pool)
        self._take(pool.map(partial(disperse, self.density, self.guide), tasks))
        if done + count < length:
            return
        walkers, centre = state["ladders"][:, -1], guide.tuning.centre[0]
        walkers[:] = centre + offset(walkers, centre, self.density.get().circular)
        scores = pool.map(partial(score, self.density), walkers)
        log_density, blobs = map(np.array, zip(*scores, strict=True))
        if len(allowed := np.flatnonzero(log_density > -np.inf)):
            own = np.resize(allowed, self.walkers)
            own[allowed] = allowed
            state.update(walker=walkers[own], log_density=log_density[own], blobs=blobs[own])
            state.update(phase=np.array(SAMPLING), steps=state.get("steps", np.array(0)))
            for name in () if stretch else ("records", "recorded", "restarts"):
                del state[name]
        elif done > length + 30:
            raise EngineError("the engine rejects every model that the warm-up accepts")

    def _sample(self, steps: int) -> Draws:
        import emcee  # it loads scipy.stats, which the workers can do without

        from hpc_lens.sampling.moves import StretchMove, TemperedMove

        state, first = self.state, int(self.state["steps"])
        move: emcee.moves.Move = StretchMove(self.seed, first)
        if self.moves == "hmc":
            # A step that costs an exact density should be independent.
            repeats = 1 + ceil(min(float(state["memory"]), 50)) if self.density.get().exact else 1
            work = partial(walk, self.density, self.guide, self.seed, range(first, first + steps))
            move = TemperedMove(work, repeats, zip(state["ladders"], state["fresh"], strict=True))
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
        if self.moves == "hmc":
            self._take(move.ladders)
        kept = np.array(blobs)
        return Draws(kept[..., :-1], np.array(log_density) + kept[..., -1], np.array(accepted), {})
