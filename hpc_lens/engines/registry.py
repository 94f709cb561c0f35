"""Engines by name. Any package adds one through the `hpc_lens.engines` entry point."""

from importlib.metadata import entry_points

from hpc_lens.engines.protocol import Engine
from hpc_lens.errors import InputError


def engine_class(name: str) -> type[Engine]:
    known = entry_points(group="hpc_lens.engines")
    if name not in known.names:
        raise InputError(
            f"there is no engine {name!r}; choose from {', '.join(sorted(known.names))}"
        )
    return known[name].load()
