"""Hierarchical Bayesian inference for gravitational lensing."""
