"""Lensing codes, which score mass components against multiple images."""
