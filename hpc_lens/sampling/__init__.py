"""Markov chains and their diagnostics. Nothing here knows about lensing."""
