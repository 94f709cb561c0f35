"""Mass profiles. Each module here that defines PROFILE is found by its presence alone."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from hpc_lens.profiles.profile import Profile


@cache
def profiles() -> dict[str, Profile]:
    """Every profile, by name."""
    modules = (import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__))
    return {m.PROFILE.name: m.PROFILE for m in modules if hasattr(m, "PROFILE")}
