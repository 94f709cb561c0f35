"""When a run has converged. The answer depends on the chain alone, never on timing."""

from collections.abc import Iterator

import numpy as np

from hpc_lens.arrays import Ints
from hpc_lens.sampling import diagnostics
from hpc_lens.sampling.protocol import History, Pool

FIRST_CHECK = 48
WATCHED = 8


def next_check(steps: int, walkers: int) -> int:
    """The first step count, from `steps` on, of a fixed schedule that grows by a twelfth."""
    check = FIRST_CHECK if walkers <= diagnostics.CROWD else 12
    while check < steps:
        check += 4 if check < FIRST_CHECK else max(16, check // 12)
    return check


class StoppingRule:
    """R-hat < 1.01 and bulk ESS >= the target, for every parameter.

    One failing parameter settles a check, so the worst ones so far are tried first. That changes
    what a check costs, but not its answer.
    """

    def __init__(self, describer: diagnostics.Describer, pool: Pool) -> None:
        self.describer, self.pool, self.target_ess = describer, pool, describer.target_ess
        self.needs = np.zeros(len(describer.periods))
        """The steps that each parameter seemed to need, when it was last looked at."""
        self.latest: diagnostics.Statistics = {}
        """Of the parameters that the last check looked at: all, in order, if it passed."""

    def is_met(self, history: History) -> bool:
        seen: list[int] = []
        parts = []
        first_time = not self.latest  # then look at all of them, to learn which are worst
        for group, found in self.worst_first(history):
            shortfall = diagnostics.shortfall(found, self.target_ess)
            self.needs[group] = history.steps * shortfall
            seen += list(group)
            parts.append(found)
            if shortfall.max() >= 1 and not first_time:
                break
        order = np.argsort(seen)
        self.latest = {key: values[order] for key, values in diagnostics.join(parts).items()}
        return bool(diagnostics.shortfall(self.latest, self.target_ess).max() < 1)

    def worst_first(self, history: History) -> Iterator[tuple[Ints, diagnostics.Statistics]]:
        watched, others = np.split(np.argsort(-self.needs), [WATCHED])
        yield from self.describer.groups(history, watched)
        yield from self.describer.groups(history, others, self.pool)
