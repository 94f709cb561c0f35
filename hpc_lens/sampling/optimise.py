"""Local optimisation of densities that have walls."""

from collections.abc import Callable

import numpy as np

from hpc_lens.arrays import Floats


def climb(
    gradient: Callable[[Floats], tuple[float, Floats]], u: Floats, factor: Floats, steps: int = 400
) -> tuple[Floats, float]:
    """Maximise by BFGS, given a square root of the inverse curvature. Returns u and the value.

    SciPy's line searches give up where the value is minus infinity; this one backs off.
    """
    value, slope = gradient(u)
    slope, inverse, idle = slope @ factor, np.eye(len(u)), 0
    for _ in range(steps if value > -np.inf else 0):
        step = inverse @ slope
        step *= min(1.0, 3 / (np.linalg.norm(step) + 1e-300))
        for _ in range(12):
            trial, new_slope = gradient(u + factor @ step)
            if trial > value + 1e-4 * (step @ slope):
                break
            step /= 3
        else:
            break
        new_slope = new_slope @ factor
        change = slope - new_slope
        if (curvature := step @ change) > 1e-12:
            mapped = inverse @ change / curvature
            half = step * (1 + change @ mapped) / (2 * curvature) - mapped
            inverse += np.outer(step, half) + np.outer(half, step)
        idle = idle + 1 if trial - value < 1e-3 else 0
        u, value, slope = u + factor @ step, trial, new_slope
        if idle == 5:
            break
    return u, value


def jacobian(residuals: Callable[[Floats], Floats], u: Floats, columns: np.ndarray) -> Floats:
    """Forward differences by some coordinates, a column each."""
    base, out = residuals(u), []
    for column in columns:
        moved = u.copy()
        moved[column] += 1e-6
        out.append((residuals(moved) - base) / 1e-6)
    return np.array(out).T


def descend(
    residuals: Callable[[Floats], Floats], u: Floats, columns: np.ndarray, steps: int, gain: float
) -> Floats:
    """Levenberg-Marquardt on some coordinates, until a step improves the cost by under `gain`."""
    now, damping = residuals(u), 1.0
    for _ in range(steps):
        slopes = jacobian(residuals, u, columns)
        if not np.isfinite(slopes).all():
            break
        curvatures, axes = np.linalg.eigh(slopes.T @ slopes)
        for _ in range(12):
            solve = axes / (np.abs(curvatures) + damping) @ axes.T
            step = np.zeros(len(u))
            step[columns] = -solve @ (now @ slopes)
            # Geodesic acceleration (Transtrum & Sethna 2012) follows a curved valley.
            bend = 200 * (residuals(u + 0.1 * step) - now - 0.1 * slopes @ step[columns])
            correction = -solve @ (bend @ slopes) / 2
            if correction @ correction < 0.25 * (step @ step) and np.abs(step).max() < 1.5:
                step[columns] += correction
                trial = residuals(u + step)
                if trial @ trial < now @ now:
                    break
            damping = damping * 5 + 0.1
        else:
            break
        improvement = now @ now - trial @ trial
        u, now, damping = u + step, trial, damping / 6
        if improvement < gain * (1 + now @ now / 100):
            break
    return u
