"""The engine that scores each model by running the real LENSTOOL in a tmpfs folder."""

from hpc_lens.engines.lenstool.engine import LenstoolEngine
from hpc_lens.engines.lenstool.program import find_program

__all__ = ["LenstoolEngine", "find_program"]
