"""The warp that makes some draws most nearly Gaussian, by penalised maximum likelihood."""

import numpy as np
from numpy.polynomial.legendre import legvander

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.sampling.metric import Trail
from hpc_lens.sampling.optimise import climb
from hpc_lens.sampling.warp import KNOTS, SPACING, Warp, locate

DEGREE = 4  # of the polynomial that ln(dy / du) is, across the draws
MARGINALS = 0.3  # the weight of each coordinate's own shape; it is thin valleys that cost steps
SQUEEZE = 2.0  # the most that ln(dy / du) falls beyond the draws; more would make a wall
MOST_DRAWS = 1500


def straighten(trail: Trail, mode: Ints, columns: Bools) -> Floats | None:
    """A `Warp`'s slopes in some columns, given a trail in u and the mode of each of its points.
    None if they are too few.

    The likeliest warp may squeeze a side of the posterior that it cannot straighten. So it is taken
    only as far as it softens the forces.
    """
    size, every = len(columns), 1 + mode.size // MOST_DRAWS
    trail, mode = Trail(*(part[::every] for part in trail)), mode[::every]
    slopes, plain = _fit(trail.positions.reshape(-1, size), mode.ravel(), columns), Warp.none(size)
    if slopes is None:
        return None
    tried = [slopes**share for share in (0.0, 0.5, 1.0)]
    squares = np.array([_force_squares(plain.carry(trail, Warp.of_slopes(s)), mode) for s in tried])
    # Where two images merge, the force diverges under any warp.
    least = squares.min(axis=0)
    return tried[int(np.argmin(squares @ (1 / np.maximum(least, 4 * np.median(least)))))]


def _force_squares(trail: Trail, mode: Ints) -> Floats:
    """The squared length of each force, under its mode's covariance."""
    squares = []
    for label in np.flatnonzero(np.bincount(mode.ravel()) > 1):
        forces, positions = trail.forces[mode == label], trail.positions[mode == label]
        squares.append((forces @ np.atleast_2d(np.cov(positions.T)) * forces).sum(axis=1))
    return np.concatenate(squares)


def _fit(draws: Floats, mode: Ints, columns: Bools) -> Floats | None:
    """Each mode has a Gaussian of its own."""
    u = draws[:, columns]
    size, enough = u.shape[1], np.bincount(mode) > 3 * u.shape[1]
    if not (size and enough.any()):
        return None
    u, mode = u[enough[mode]], mode[enough[mode]]
    low, high = np.quantile(u, [0.002, 0.998], axis=0)
    across = (KNOTS - (low + high)[:, None] / 2) / np.maximum((high - low) / 2, SPACING)[:, None]
    basis = legvander(np.clip(across, -1, 1), DEGREE)[..., 1:]
    penalty = (0.01 + 10 / len(u)) * np.arange(1, DEGREE + 1) ** 2

    # y and dy / du are linear in the slopes at the knots, with these weights.
    knot, past, beyond = locate(u)
    part = past / SPACING
    cell = (knot + len(KNOTS) * np.arange(size)).ravel()

    def at_knots(values: Floats, shift: int = 0) -> Floats:
        sums = np.bincount(cell + shift, values.ravel(), size * len(KNOTS))
        return np.asarray(sums, dtype=float).reshape(size, -1)

    def slopes_of(coefficients: Floats) -> Floats:
        return np.asarray(np.exp(basis @ coefficients.reshape(size, DEGREE, 1))[..., 0])

    def merit(coefficients: Floats) -> tuple[float, Floats]:
        slopes, pull = slopes_of(coefficients), penalty * coefficients.reshape(size, DEGREE)
        y, slope = Warp.of_slopes(slopes).forward(u)
        value, by_y = _gaussian_merit(y, mode)
        value += MARGINALS * np.log(slope).sum() / len(u) - pull.ravel() @ coefficients / 2
        half = by_y * part * SPACING / 2
        by_slope = MARGINALS / slope / len(u) + half + by_y * beyond
        by = at_knots(by_slope * (1 - part) + half) + at_knots(by_slope * part, 1)
        by_position = at_knots(by_y)  # it sums to zero, so the origin of y does not matter
        by += SPACING * (np.cumsum(by_position[:, ::-1], axis=1)[:, ::-1] - by_position / 2)
        return value, (((by * slopes)[:, None] @ basis)[:, 0] - pull).ravel()

    start, slopes = np.zeros(size * DEGREE), np.ones((len(columns), len(KNOTS)))
    fitted = slopes_of(climb(merit, start, 0.3 * np.eye(len(start)), steps=80)[0])
    slopes[columns] = _continued(fitted, u, low, high)
    return slopes


def _continued(slopes: Floats, u: Floats, low: Floats, high: Floats) -> Floats:
    """Beyond the draws, y goes on following a bounded parameter as far as it does among them.

    Such a parameter's slope is exp(-u^2 / 2). Without this, a valley turns sharply as it nears the
    bound, and a walker that strays there stays for thousands of steps.
    """
    logs = np.log(Warp.of_slopes(slopes).forward(u)[1])
    for way, end in ((-1, low), (1, high)):
        own = way * (u - np.median(u, axis=0)) >= 0
        bends = own * (np.average(u**2, axis=0, weights=own) - u**2) / 2
        power = (bends * logs).sum(axis=0) / ((bends**2).sum(axis=0) + 1e-3 * len(u))
        further = (way * (KNOTS - end[:, None]) > 0) * (end[:, None] ** 2 - KNOTS**2) / 2
        slopes = slopes * np.exp(np.maximum(power.clip(0, 1)[:, None] * further, -SQUEEZE))
    return slopes


def _gaussian_merit(y: Floats, mode: Ints) -> tuple[float, Floats]:
    """The mean log density of the best Gaussians, less most of their marginals'; and by y."""
    value, by_y = 0.0, np.empty_like(y)
    for label in np.unique(mode):
        away = y[mode == label] - y[mode == label].mean(axis=0)
        variance = (away**2).mean(axis=0) + 1e-30
        covariance = away.T @ away / len(away) + 1e-8 * np.diag(variance)
        excess = np.linalg.slogdet(covariance)[1] - (1 - MARGINALS) * np.log(variance).sum()
        value -= len(away) * excess / 2
        by_y[mode == label] = away * (1 - MARGINALS) / variance - away @ np.linalg.inv(covariance)
    return value / len(y), by_y / len(y)
