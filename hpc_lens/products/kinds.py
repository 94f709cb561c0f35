"""The kinds of model that can be sampled, and the sampler of each."""

from dataclasses import dataclass, replace

from hpc_lens.cluster.model import ClusterModel
from hpc_lens.errors import InputError
from hpc_lens.sampling.protocol import Sampler
from hpc_lens.shear.model import ShearModel

Model = ClusterModel | ShearModel
KINDS: dict[str, type[Model]] = {"cluster": ClusterModel, "shear": ShearModel}


@dataclass(frozen=True)
class Settings:
    """The choices that, with the model, determine the chain. None leaves one to its default."""

    engine: str | None = None
    moves: str | None = None
    walkers: int | None = None
    seed: int | None = None


def kind_of(model: Model) -> str:
    for kind, cls in KINDS.items():
        if isinstance(model, cls):
            return kind
    raise InputError(f"expected a model or the path of one, not {type(model).__name__}")


def make_sampler(model: Model, settings: Settings) -> tuple[Sampler, Settings]:
    """The model's sampler, and the settings with their defaults filled in."""
    engine, walkers, seed = settings.engine or "native", settings.walkers, settings.seed or 0
    sampler: Sampler
    if isinstance(model, ShearModel):
        from hpc_lens.shear.sampler import MOVES, shear_sampler

        if engine != "native":
            raise InputError(f"a shear model runs on the native engine only, not on {engine!r}")
        moves = settings.moves or MOVES[0]
        sampler = shear_sampler(model, moves, walkers, seed)
    else:
        from hpc_lens.cluster.sampler import ClusterSampler
        from hpc_lens.cluster.validation import validate

        validate(model)
        moves = settings.moves or "hmc"
        sampler = ClusterSampler(model, engine=engine, moves=moves, walkers=walkers, seed=seed)
    return sampler, replace(settings, engine=engine, moves=moves, walkers=int(sampler.walkers))
