"""The built-in engine: numba, float64, any number of lens planes, and gradients."""

from hpc_lens.engines.native.engine import NativeEngine

__all__ = ["NativeEngine"]
