"""Pools, signals, scratch space and the run file. Nothing here knows about lensing."""
