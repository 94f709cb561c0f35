"""Weak-lensing shear fields and their spectra, sampled jointly (Heavens et al. 2016)."""
