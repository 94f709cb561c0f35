"""Compiled updates of the fields, in units where the messenger's noise has unit variance.

Modes are (p, modes) arrays in band order: E of each redshift bin, then B of each.
"""

import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.jit import kernel
from hpc_lens.shear.matrices import cholesky, invert, invert_lower, multiply


@kernel
def draw_messenger(
    messenger: Floats,
    signal: Floats,
    data: Floats,
    weight: Floats,
    relax: float,
    rng: np.random.Generator,
) -> None:
    """Over-relax t | s, d, which is N(s + w (d - s), 1 - w) in each of (bins, 2, pixels)."""
    for b in range(len(weight)):
        for k in range(weight.shape[1]):
            w = weight[b, k]
            spread = np.sqrt((1 - relax * relax) * (1 - w))
            for c in range(2):
                mean = signal[b, c, k] + w * (data[b, c, k] - signal[b, c, k])
                noise = spread * rng.standard_normal() if w < 1 else 0.0
                messenger[b, c, k] = mean - relax * (messenger[b, c, k] - mean) + noise


@kernel
def gather(waves: Floats, order: Ints, cos: Floats, sin: Floats, modes: Floats) -> None:
    """Rotate transformed shear, (bins, 2, modes), to E and B, and sort it into bands."""
    bins = len(waves)
    for b in range(bins):
        for k in range(len(order)):
            g1, g2 = waves[b, 0, order[k]], waves[b, 1, order[k]]
            modes[b, k] = cos[k] * g1 + sin[k] * g2
            modes[bins + b, k] = cos[k] * g2 - sin[k] * g1


@kernel
def disperse(modes: Floats, order: Ints, cos: Floats, sin: Floats, waves: Floats) -> None:
    """The inverse of `gather` for a unit (cos, sin). A shorter vector scales each mode."""
    bins = len(waves)
    for b in range(bins):
        for k in range(len(order)):
            e, curl = modes[b, k], modes[bins + b, k]
            waves[b, 0, order[k]] = cos[k] * e - sin[k] * curl
            waves[b, 1, order[k]] = sin[k] * e + cos[k] * curl


@kernel
def bridge(messenger: Floats, signal: Floats, gain: Floats, rng: np.random.Generator) -> None:
    """Replace t = g s + N(0, 1) by a draw of u = s + N(0, 1) that lies on the way from s to t.

    The gain g <= 1 varies within a band, so t's covariance does too, but u's is C + I for all.
    """
    for i in range(len(signal)):
        for k in range(len(gain)):
            rest = 1 - gain[k] * gain[k]
            noise = np.sqrt(rest) * rng.standard_normal()
            messenger[i, k] = rest * signal[i, k] + gain[k] * messenger[i, k] + noise


@kernel
def scatter_matrices(modes: Floats, starts: Ints) -> Floats:
    """Each band's sum of u u^T."""
    p = len(modes)
    scatter = np.empty((len(starts) - 1, p, p))
    for band in range(len(scatter)):
        for i in range(p):
            for j in range(i + 1):
                first = modes[i, starts[band] : starts[band + 1]]
                second = modes[j, starts[band] : starts[band + 1]]
                total = 0.0
                for k in range(len(first)):
                    total += first[k] * second[k]
                scatter[band, i, j] = scatter[band, j, i] = total
    return scatter


@kernel
def _add_product(matrix: Floats, modes: Floats, out: Floats, start: int, stop: int) -> None:
    for i in range(len(matrix)):
        target = out[i, start:stop]
        for j in range(len(matrix)):
            factor, source = matrix[i, j], modes[j, start:stop]
            if factor != 0:
                for k in range(len(target)):
                    target[k] += factor * source[k]


@kernel
def transform(matrices: Floats, modes: Floats, starts: Ints) -> Floats:
    """Multiply each band's modes by its matrix."""
    out = np.zeros(modes.shape)
    for band in range(len(matrices)):
        _add_product(matrices[band], modes, out, starts[band], starts[band + 1])
    return out


@kernel
def redraw_signal(
    signal: Floats,
    messenger: Floats,
    old: Floats,
    new: Floats,
    starts: Ints,
    relax: float,
    noise: Floats,
    out: Floats,
) -> None:
    """Carry s from the old powers to the new at fixed u, over-relaxing it on the way.

    s | u, C is N(W u, W) with W = C (C + I)^-1 = L L^T. So xi = L^-1 (s - W u) is unit normal
    whatever u and C are, and stays valid while C moves: s' = W' u + L' (-a xi + sqrt(1 - a^2) eta).
    """
    p = len(signal)
    for band in range(len(old)):
        before = multiply(old[band], invert(old[band], 1.0))
        after = multiply(new[band], invert(new[band], 1.0))
        root = cholesky(after, 0.0)
        carry = multiply(root, invert_lower(cholesky(before, 0.0)))
        pull = multiply(carry, before)
        start, stop = starts[band], starts[band + 1]
        for i in range(p):
            for k in range(start, stop):
                out[i, k] = 0.0
            for j in range(p):
                pull[i, j] = after[i, j] + relax * pull[i, j]
                carry[i, j] *= -relax
                root[i, j] *= np.sqrt(1 - relax * relax)
        _add_product(pull, messenger, out, start, stop)
        _add_product(carry, signal, out, start, stop)
        _add_product(root, noise, out, start, stop)


@kernel
def fill_normal(out: Floats, rng: np.random.Generator) -> None:
    """Unit noise, a quarter faster than NumPy's own loop."""
    for i in range(len(out)):
        for k in range(out.shape[1]):
            out[i, k] = rng.standard_normal()
