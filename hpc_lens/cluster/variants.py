"""A run's posterior with model error, and without."""

from hpc_lens.cluster.defaults import takes_model_error, without_model_error
from hpc_lens.cluster.model_error.locating import UNFITTED
from hpc_lens.cluster.sampler import ADDED, ClusterSampler, added_sampler, short_run
from hpc_lens.errors import InputError
from hpc_lens.runs.run import Run
from hpc_lens.runtime.pool import open_pool
from hpc_lens.runtime.progress import Progress
from hpc_lens.sampling.in_memory import within


def variant(run: Run, model_error: bool) -> Run:
    """The run itself, or else the other posterior, which is sampled now if the file lacks it."""
    model, seed = run.model, run.settings.seed or 0
    if model_error == (model.model_error == "sampled") or model.model_error == "off":
        return run
    if not takes_model_error(model):
        return run
    state = within(ADDED, run.results)
    walkers = state["steps.chain"].shape[1] if "steps.chain" in state else None
    if model_error:
        sampler = added_sampler(model, {"best": run.best, **run.results}, seed, walkers)
    else:
        sampler = ClusterSampler(without_model_error(model), seed=seed)
    if not state:
        which = "with" if model_error else "without"
        Progress("").say(
            f"Note: sampling the posterior {which} model error, which {run.path} lacks"
        )
        with open_pool(run.workers) as pool:
            state = short_run(sampler, pool)
    if "unfitted" in state:
        raise InputError(UNFITTED, run.path)
    return run.derived(sampler.model, sampler, state)
