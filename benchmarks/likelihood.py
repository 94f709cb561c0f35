"""The native likelihood beside LENSTOOL's own chi2, on one core, and how its cost grows.

python benchmarks/likelihood.py [growth] [paper] [smacs0723] [a2744] [macs1149]

Each model is timed at 24 points of its warm-up, in turn.
"""

import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from lenstool_calls import chi2_seconds
from measure import SHARED, in_child, show

from hpc_lens import load_model
from hpc_lens.cluster.likelihood import Likelihood
from hpc_lens.cluster.posterior import Posterior
from hpc_lens.cluster.products.mocks import Recipe, generate
from hpc_lens.cluster.sampler import ClusterSampler
from hpc_lens.runtime.pool import SerialPool

MODELS = {
    "paper": ("bayeslens-paper/inputs_paper_priors.dat", 1500),
    "smacs0723": ("smacs0723/input.par", 300),
    "a2744": ("a2744/A2744_SLspec.par", 300),
    "macs1149": ("macs1149/m1149.par", 300),
}


def seconds_each(call: Callable, arguments: Sequence, repeats: int = 15) -> float:
    """The least CPU time of several passes, per argument."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        for argument in arguments:
            call(argument)
        times.append(time.process_time() - start)
    return min(times) / len(arguments)


def draws(model: object) -> tuple[Posterior, list[np.ndarray]]:
    """Models that fit, since LENSTOOL is slower on those that do not."""
    sampler = ClusterSampler(replace(model, model_error="off"), seed=0)
    sampler.attach(SerialPool(), None)
    while sampler.stage != "warm-up, round 3":
        sampler.advance(1)
    warp, points = sampler.ensemble.warm_up.warp, []
    for _ in range(3):
        points += list(warp.backward(sampler.state()["ladders"][:8, -1]))
        sampler.advance(1)
    return sampler.target, points


def beside_lenstool(name: str) -> None:
    path, goal = MODELS[name]
    model = load_model(SHARED / "clusters" / path)
    if name == "a2744":  # as it was published: see docs/validation.md
        coreless = [
            replace(p, parameters=p.parameters | {"r_core_ref": 0.0}) for p in model.populations
        ]
        model = replace(model, populations=(coreless[0], model.populations[1], coreless[2]))
    posterior, units = draws(model)
    points = [posterior.prior.point(u) for u in units]
    ours = seconds_each(posterior.likelihood.fit, [point.scene for point in points])
    summed = seconds_each(Likelihood(posterior.layout).fit, [point.scene for point in points])
    density = seconds_each(posterior.log_density, units)
    gradient = seconds_each(posterior.gradient, units)
    error = max(
        np.abs(posterior.likelihood.fit(p.scene).predicted - posterior.fit(p.theta).predicted).max()
        for p in points
    )
    show(f"{name}: likelihood", f"{1e6 * ours:.0f} us ({1e6 * summed:.0f} with no far field)")
    show("  posterior, and with its gradient", f"{1e6 * density:.0f} us, {1e6 * gradient:.0f} us")
    show("  gradient over posterior", f"{gradient / density:.2f}x", "2x or less")
    show("  largest error of the far field", f'{error:.1e}"', '0.001" or less')
    if shutil.which("bayesChires"):
        setup = posterior.layout.setup
        theirs = np.mean([chi2_seconds(setup, p.scene, 5, 1) for p in points[::8]])
        show("  LENSTOOL's chi2", f"{1e3 * theirs:.0f} ms")
        show("  speed-up", f"{theirs / ours:.0f}x", f"{goal}x or more")


def growth() -> None:
    def gradient_cost(recipe: Recipe) -> None:
        posterior = Posterior(generate(recipe, seed=7).model)
        u = posterior.prior.unit(posterior.layout.start)
        seconds = seconds_each(posterior.gradient, [u], 5)
        pairs = recipe.members * len(posterior.layout.setup.images)
        show(
            f"  gradient, {len(u)} parameters",
            f"{1e3 * seconds:.2f} ms, {1e9 * seconds / pairs:.1f} ns a pair",
        )

    for members, images in ((250, 70), (2500, 700)):
        print(f"{members} members and {images} images")
        recipe = Recipe(members=members, images=images)
        for variant in (recipe, replace(recipe, free=members)):
            cost = in_child(lambda variant=variant: gradient_cost(variant))
            show("  peak memory", f"{cost.memory:.0f} MB", "1000 MB or less")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("growth", *MODELS):
        growth() if part == "growth" else beside_lenstool(part)
