"""What the ladders' records have against convergence, beyond R-hat and ESS."""

from collections.abc import Iterator

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.sampling.diagnostics import by_population
from hpc_lens.sampling.evidence import LEAST_SWEEPS, log_evidence
from hpc_lens.sampling.protocol import State
from hpc_lens.sampling.tempering import COMPONENT, RATIOS, Guide, rejections

LN_Z_ERROR, SHARE_ERROR = 0.2, 0.025  # the largest standard errors
RESTARTS = 30  # a mode with a tenth of the mass is then 95% sure to have been reached
LONG, RARE = 50, 50  # leaps in a trajectory, and sweeps for each restart, that are worth a remark


def _standard_error(means: Floats) -> Floats:
    return np.asarray(means.std(axis=0, ddof=1) / np.sqrt(len(means)))


def objections(guide: Guide, records: Floats, restarts: int) -> Iterator[str]:
    """`records` are of some (sweeps, walkers), and `restarts` of all."""
    if len(records) < LEAST_SWEEPS:
        yield "too few sweeps of the ladders have been made to judge the modes and ln Z"
        return
    count, size = guide.tuning.centre.shape
    shares = by_population(records[..., COMPONENT, None] == np.arange(count))
    if restarts < RESTARTS and not shares.all():
        barrier = rejections(guide.betas, records[..., RATIOS:]).sum()
        yield (
            f"the modes are not weighed yet: {restarts} draws of the reference have reached the "
            f"posterior, across a tempering barrier of {barrier:.1f}, and {RESTARTS} must"
        )
    elif (errors := _standard_error(shares)).max() > SHARE_ERROR:
        listed = ", ".join(f"{share:.0%}" for share in shares[:, errors.argmax()])
        yield f"the populations disagree on the share of one part of the posterior: {listed}"
    if evidence := log_evidence(guide.betas, records):
        ln_z, error, deviations = evidence
        each = ln_z + by_population(deviations)
        if max(error, float(_standard_error(each))) > LN_Z_ERROR * max(1, size**0.5 / 10):
            listed = ", ".join(f"{value:.1f}" for value in each)
            yield f"ln Z is uncertain by {error:.2f}, and the populations give {listed}"


def obstacles(state: State) -> Iterator[str]:
    """What makes a run slow, from its sampler's state."""
    if "restarts" not in state:
        return
    if (leaps := Guide.of(state).leaps()) > LONG:
        yield (
            f"a trajectory takes {leaps:.0f} gradients, as on a thin curved ridge or between walls "
            "where images are lost; fixing one of the slowest parameters, or a prior on it, helps"
        )
    sweeps = int(state["recorded"]) * len(state["ladders"])
    if len(state["step"]) > 1 and sweeps > RARE * (state["restarts"] + 3):
        yield (
            f"only {state['restarts']} of {sweeps} draws of the reference have reached the "
            "posterior, so walkers seldom change modes; narrow the priors to sample each alone, "
            "and weigh them by ln Z"
        )
