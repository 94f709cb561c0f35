"""The evidence by bridge sampling (Meng & Wong 1996), from Gaussians fitted to the draws."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit, logsumexp

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.sampling.target import offset


def log_evidence(
    log_densities: Callable[[Floats], Floats],
    draws: Floats,
    mode: Ints,
    circular: Bools,
    ess_share: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """ln Z and its standard error, from draws in chain order and the mode that each belongs to.

    The first half of the draws shapes the proposal, and the second is compared with it, since using
    the same draws for both would bias ln Z. `ess_share` is the effective size of one draw.
    """
    half, size = len(draws) // 2, draws.shape[1]
    parts = []
    for label in np.unique(mode[:half]):
        own = draws[:half][mode[:half] == label]
        centre = np.where(circular, np.angle(np.exp(1j * own).sum(axis=0)), own.mean(axis=0))
        away = offset(own, centre, circular)
        covariance = away.T @ away / len(own)
        # With few draws for the dimension, the correlations are mostly noise.
        shrink = min(1.0, (size / (2 * len(own))) ** 2) + 1e-10
        covariance += shrink * (np.diag(np.diag(covariance) + 1e-12) - covariance)
        parts.append((len(own) / half, centre, np.linalg.cholesky(covariance)))

    def log_proposal(points: Floats) -> Floats:
        terms = []
        for share, centre, root in parts:
            z = solve_triangular(root, offset(points, centre, circular).T, lower=True)
            terms.append(np.log(share) - np.log(np.diag(root)).sum() - (z**2).sum(axis=0) / 2)
        return np.asarray(logsumexp(terms, axis=0) - size * np.log(2 * np.pi) / 2)

    held, proposals, inside = draws[half:], [], []
    for count, (_, centre, root) in zip(
        rng.multinomial(len(held), [p[0] for p in parts]), parts, strict=True
    ):
        away = rng.standard_normal((count, size)) @ root.T
        proposals.append(centre + away)
        inside.append((np.abs(away[:, circular]) < np.pi).all(axis=1))  # one turn is counted once
    points = np.vstack([held, *proposals])
    pieces = np.split(points, range(500, len(points), 500))  # to spare memory
    ratios = np.concatenate([log_densities(piece) - log_proposal(piece) for piece in pieces])
    of_draws, of_proposals = np.split(ratios, 2)
    of_proposals[~np.concatenate(inside)] = -np.inf
    of_draws = of_draws[np.isfinite(of_draws)]

    # The optimal bridge balances two means, one of which falls with ln Z while the other rises.
    def weights(ln_z: float) -> tuple[Floats, Floats]:
        shift = ln_z - np.log(ess_share)
        return expit(of_proposals - shift) / ess_share, expit(shift - of_draws)

    ln_z = float(np.median(of_draws))
    for _ in range(200):
        top, bottom = weights(ln_z)
        change = np.log((top.mean() + 1e-300) / bottom.mean())
        ln_z += np.clip(change, -20, 20) / 2
        if abs(change) < 1e-6:
            break
    # Fruhwirth-Schnatter (2004)
    variance = top.var() / (top.mean() ** 2 + 1e-300) / len(top)
    variance += bottom.var() / bottom.mean() ** 2 / (len(bottom) * ess_share)
    return float(ln_z), float(np.sqrt(variance)) if top.any() else np.inf
