"""Mass profiles. Each module here that defines PROFILE is found by its presence alone."""

from collections.abc import Collection
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from hpc_lens.profiles.profile import Profile


@cache
def main_forms() -> dict[str, Profile]:
    """For the name of every profile, the one that its module defines as PROFILE."""
    modules = (import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__))
    mains = [module.PROFILE for module in modules if hasattr(module, "PROFILE")]
    return {form.name: main for main in mains for form in (main, *main.forms)}


@cache
def profiles() -> dict[str, Profile]:
    """Every profile, by name."""
    return {form.name: form for main in main_forms().values() for form in (main, *main.forms)}


def from_lenstool(number: int, keywords: Collection[str]) -> Profile | None:
    """The profile that LENSTOOL makes of a potential block, or None for an unknown `profil`.

    `keywords` are those that the block sets to something other than zero, without any `_kpc`.
    """

    def given(form: Profile) -> bool:
        needed = (p for p in form.parameters if p.default is None)
        return all(any(word in keywords for word in p.keywords) for p in needed)

    for main in main_forms().values():
        if main.lenstool == number:
            return next(filter(given, main.forms), main)
    return None
