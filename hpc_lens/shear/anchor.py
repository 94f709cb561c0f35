"""The exact gradient of the likelihood at one smooth, pure E spectrum, measured as a run ends.

A chain of band powers seldom comes near a physical theory: its B powers are positive and its bands
scatter. Where a wide mask couples them, a second step's regression drifts on the way there. The
anchor lies close to any theory that fits, and measures that drift.
"""

from copy import copy

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.shear.gibbs import REFRESH, Chain, Gibbs

DEGREE = 3
"""Of the polynomial in ln ell that multiplies the model's power law."""
SETTLING = 40
"""Sweeps that are left out of the mean."""


def smooth_spectrum(gibbs: Gibbs, slope: float) -> Floats:
    """(reported bands, p, p): a smooth fit to the data's spectra, in a chain's units."""
    bands, bins, shown = gibbs.bands, gibbs.bands.bins, gibbs.bands.reported
    pseudo = gibbs.pseudo_spectra(gibbs.data * gibbs.weight[:, None])[shown]
    # The mask moves E power into B, so their sum is the better guide.
    total = pseudo[:, :bins, :bins] + pseudo[:, bins:, bins:]
    noise = 2 * np.diag(gibbs.weight.mean(axis=1))
    overlap = gibbs.weight @ gibbs.weight.T / gibbs.grid.ell.size
    overlap = (
        np.maximum(overlap, 0.01 * overlap.max()) * bands.mean(gibbs.gain**2)[shown, None, None]
    )
    to_power = gibbs.to_power[shown, :bins, :bins]
    template = (bands.ell[shown, None, None] / bands.ell[1]) ** slope / to_power
    ratios = (total - noise) / overlap / template
    errors = np.trace(total / overlap / template, axis1=1, axis2=2) / np.sqrt(bands.counts[shown])
    x = np.log(bands.ell[shown] / bands.ell[1])
    basis = np.vander(x, min(DEGREE + 1, len(x)))
    fit = basis @ np.linalg.pinv(basis / errors[:, None]) / errors
    values, vectors = np.linalg.eigh(np.tensordot(fit, ratios, 1) * template)
    values = np.maximum(values, 1e-3 * np.maximum(values[:, -1:], 1e-3))
    e_modes = (vectors * values[:, None]) @ vectors.swapaxes(1, 2)
    powers = bands.with_leakage(e_modes, shown)
    return powers * (np.arange(2 * bins) < gibbs.ranks[shown, None, None])


def measure_anchor(
    gibbs: Gibbs, chain: Chain, slope: float, sweeps: int, rng: np.random.Generator
) -> Floats:
    """(2, band powers): the anchor, and the mean scatter while a chain is held there."""
    held, bands = copy(gibbs), gibbs.bands
    held.ranks = gibbs.ranks.copy()
    held.ranks[bands.reported] = 0
    chain.powers = chain.powers.copy()
    chain.powers[bands.reported] = smooth_spectrum(gibbs, slope)
    held.reference(chain, rng)  # draws a signal that suits these powers
    held.step(chain, rng, SETTLING, collapsed=True)
    total = np.zeros_like(chain.powers)
    for sweep in range(sweeps):
        total += held.collapsed(chain, rng) if sweep % REFRESH else held.step(chain, rng, 1, True)
    return bands.pack(np.array([chain.powers * gibbs.to_power, total / sweeps]))
