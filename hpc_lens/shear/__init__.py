"""Weak-lensing shear fields and their power spectra."""
