"""Hierarchical Bayesian inference for gravitational lensing."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpc_lens.api import load_model, open_run, sample

__all__ = ["load_model", "open_run", "sample"]


def __getattr__(name: str) -> Any:
    # On first use, so that `hpc-lens --help` and idle ranks import next to nothing.
    if name in __all__:
        from hpc_lens import api

        return getattr(api, name)
    if name == "__version__":
        from importlib.metadata import version

        return version("hpc-lens")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
