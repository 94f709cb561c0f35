"""Adaptive tempered SMC (Del Moral, Doucet & Jasra 2006) beside the product's parallel tempering.

    python benchmarks/smc.py [small] [RUN.h5 ...]

Both use the same HMC. SMC starts from the prior, or from the reference that a finished run has
fitted, whose cost is not counted against it. Each SMC population is an independent estimate.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import show
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

import hpc_lens
from hpc_lens.cluster.posterior import Posterior
from hpc_lens.runtime.pool import SerialPool
from hpc_lens.sampling.hamiltonian import Dynamics, point_at, trajectory
from hpc_lens.sampling.reference import Reference, Tuning
from hpc_lens.sampling.tempering import Guide
from hpc_lens.sampling.warp import Warp, Warped

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
import small_lenses

KEPT = 0.7  # of the effective particles, at each rise of beta
TRIES = 100  # draws for each particle, before the start is given up


def smc(field, reference, particles, leaps, rng, factor=None):
    """The particles and ln Z, or None if too few draws make every image. The metric is that of the
    particles, unless there is a `factor`."""
    points, tries, size = [], 0, len(field.circular)
    while len(points) < particles and tries < TRIES * particles:
        u, tries = reference.draw(rng), tries + 1
        if u is not None and field.log_density(u) > -np.inf:
            points.append(point_at(field, u))
    if len(points) < particles // 10:
        return None
    ln_z, beta, step = np.log(len(points) / tries), 0.0, 0.7 * size**-0.25
    while beta < 1:
        ratios = np.array([point.log_density - reference.at(point.u)[0] for point in points])

        def spare(rise, ratios=ratios):
            return 1 / np.sum(softmax(rise * ratios) ** 2) - KEPT * len(ratios)

        rise = 1 - beta if spare(1 - beta) > 0 else brentq(spare, 0, 1 - beta)
        ln_z, beta = ln_z + logsumexp(rise * ratios) - np.log(len(ratios)), beta + rise
        below = softmax(rise * ratios).cumsum()
        points = [
            points[i] for i in below.searchsorted((np.r_[:particles] + rng.random()) / particles)
        ]
        spread = np.cov([point.u for point in points], rowvar=False) + 1e-12 * np.eye(size)
        metric = np.linalg.cholesky(spread) if factor is None else factor
        for _ in range(2):
            before = points.copy()
            for index, point in enumerate(points):
                own = step * rng.uniform(0.5, 1.5)
                dynamics = Dynamics(reference.parts, beta, metric, 3 * size**0.5 + 3, own)
                path = trajectory(field, dynamics, leaps, point, rng)
                points[index] = path.end if rng.random() < path.acceptance else point
            step *= np.exp(
                2 * np.mean([a is not b for a, b in zip(before, points, strict=True)]) - 1.3
            )
    return np.array([point.u for point in points]), ln_z


def prior_of(posterior):
    """A reference as wide as the prior."""
    size = len(posterior.circular)
    spread = np.diag(np.where(posterior.circular, 2.0, 1.0))[None]
    tuning = Tuning(np.ones(1), np.zeros((1, size)), spread, spread, *np.ones((3, 1)))
    return Reference(tuning, posterior.circular)


def small(rng):
    for kind, seed in ((k, s) for k in small_lenses.KINDS for s in (0, 1)):
        model = small_lenses.lens(kind, seed)
        posterior, truth = Posterior(model), small_lenses.truth(model, points=20_000)
        with TemporaryDirectory() as folder:
            run = hpc_lens.sample(model, Path(folder, "run.h5"), seed=1, workers=1, quiet=True)
            ours = truth.gap(run.chain(flat=True)), run.results["ln_z"] - truth.ln_z
        errors = "share off by {:.2f}, ln Z by {:+.2f}"
        show(f"{kind} {seed}: tempering, {run.results['engine_calls']} calls", errors.format(*ours))
        text = "no start"
        if found := smc(posterior, prior_of(posterior), 500, 4, rng):
            thetas = np.array([posterior.prior.point(u).theta for u in found[0]])
            text = errors.format(truth.gap(thetas), found[1] - truth.ln_z)
        show(f"  SMC from the prior, {posterior.calls} calls", text)


def cluster(path, rng, populations=4):
    run, pool = hpc_lens.open_run(path), SerialPool()
    state, shared = run.results, pool.share(lambda: Posterior(run.model))
    posterior, warp = shared.get(), Warp.of_slopes(state["warp"])
    finite = sum(posterior.log_density(posterior.draw_unit(rng)) > -np.inf for _ in range(2000))
    show(f"{path}: prior draws that make every image", f"{finite} of 2000")
    tuning = Guide.of(state).tuning
    start, reference = posterior.calls, Reference(tuning, posterior.circular)
    factor, field = tuning.factor[tuning.weight.argmax()], Warped(shared, warp)
    found = [smc(field, reference, 100, 12, rng, factor) for _ in range(populations)]
    thetas = np.array(
        [[posterior.prior.point(u).theta for u in warp.backward(y)] for y, _ in found]
    )
    calls, known = posterior.calls - start, run.statistics
    # The squared error of a mean, in variances, is one over the effective sample size.
    errors = ((thetas.mean(axis=1) - known["mean"]) / known["sd"])[:, run.periods == 0] ** 2
    ours = state["engine_calls"] / known["ess"]
    for name, costs in (("tempering", ours), ("SMC", calls / populations * errors.mean(axis=0))):
        show(f"  {name}: calls per effective sample", np.percentile(costs, [50, 100]).round())
    show("  SMC's narrowest width, over the chain's", np.min(thetas.std(axis=(0, 1)) / known["sd"]))
    show("  SMC's ln Z, less the chain's", np.round([z - state["ln_z"] for _, z in found], 1))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["small"]:
        generator = np.random.default_rng(0)
        small(generator) if part == "small" else cluster(part, generator)
