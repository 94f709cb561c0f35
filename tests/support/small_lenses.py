"""Lenses of two to four free parameters with separate modes, ridges and walls, and their posteriors
from an adaptive grid. None of it uses the sampler."""

from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from hpc_lens.cluster.layout import Layout
from hpc_lens.cluster.likelihood import Likelihood
from hpc_lens.cluster.model import ClusterModel, Family, Halo
from hpc_lens.cluster.priors import Prior
from hpc_lens.cluster.products.observing import catalogue, random_sources
from hpc_lens.lensing.optics import Optics

KINDS = "perturber", "pair", "ridge", "walls"


def _dpie(name, x, y, sigma, core, cut, ellipticity=0.0, angle=0.0):
    values = {"x": x, "y": y, "ellipticity": ellipticity, "angle": angle, "sigma": sigma}
    return Halo(name, "dpie", 0.4, values | {"r_core": core, "r_cut": cut})


def _observed(halos, rng, count, error):
    optics = Optics(Layout(ClusterModel((10.0, 0.0), tuple(halos))).setup)
    optics.load(Layout(ClusterModel((10.0, 0.0), tuple(halos))).setup.start)
    sources = enumerate(islice(random_sources(optics, (1.0, 5.0), rng), count), 1)
    return tuple(Family(str(n), s.z, catalogue(str(n), s, error, error, rng)) for n, s in sources)


def lens(kind, seed):
    """- perturber: a galaxy that could lie beside any of a few images.
    - pair: two unlike galaxies that could change places.
    - ridge: two halos, of which the images fix little but the sum.
    - walls: errors so large that caustics and critical lines cut the posterior.
    """
    rng = np.random.default_rng([KINDS.index(kind), seed])
    draw, size = rng.uniform, 2 + seed % 3
    main = _dpie(
        "main", 0.0, 0.0, draw(900, 1100), draw(5, 12), 900.0, draw(0.2, 0.6), draw(0, 180)
    )
    halos, count, error = [main], rng.integers(1, 3), draw(0.05, 0.2)
    if kind in ("perturber", "pair"):
        state = rng.bit_generator.state
        seen = [image for family in _observed(halos, rng, count, error) for image in family.images]
        places = np.random.default_rng(seed).normal([(i.x, i.y) for i in seen], 4.0)
        rng.bit_generator.state = state
        halos.append(_dpie("a", *places[0], 150.0, 0.05, 10.0))
        free = {"a.x": (-40, 40), "a.y": (-40, 40), "a.sigma": (50, 300), "main.sigma": (850, 1150)}
        if kind == "pair":
            halos.append(_dpie("b", places[1][0], places[0][1] + 3, 220.0, 0.5, 30.0))
            free = {"a.x": (-40, 40), "b.x": (-40, 40), "b.sigma": (100, 300), "a.y": (-40, 40)}
    elif kind == "ridge":
        sigma, shape = (
            main.parameters["sigma"],
            [main.parameters[k] for k in ("ellipticity", "angle")],
        )
        halos = [_dpie(n, 0.0, 0.0, 0.7 * sigma, draw(6, 7), 900.0, *shape) for n in "ab"]
        free = {"a.sigma": (100, 1200), "b.sigma": (100, 1200), "b.r_core": (3, 12), "b.x": (-3, 3)}
        error *= 1 + 2 * (size - 2)
    else:
        error, count = draw(1.0, 2.5), rng.integers(2, 4)
        free = {
            "main.sigma": (600, 1400),
            "main.r_core": (0.5, 30),
            "main.ellipticity": (0.05, 0.9),
        }
        free["main.x"] = (-20, 20)
    families = _observed(halos, rng, count, error)
    for name, bounds in islice(free.items(), size):
        owner, _, key = name.partition(".")
        prior = {key: Prior("uniform", *bounds)}
        halos = [replace(h, parameters=h.parameters | prior) if h.id == owner else h for h in halos]
    source = str(rng.choice(["marginalised", "barycentre", "weighted"]))
    return ClusterModel((10.0, 0.0), tuple(halos), (), families, source=source, model_error="off")


class Truth(NamedTuple):
    ln_z: float
    points: np.ndarray
    weights: np.ndarray

    @property
    def effective(self):
        return 1 / (self.weights**2).sum()

    def gap(self, draws):
        """The largest error in the share that lies to one side of any value of any parameter."""
        gaps = []
        for own, other in zip(self.points.T, draws.T, strict=True):
            order = np.argsort(own)
            below = np.searchsorted(np.sort(other), own[order]) / len(other)
            gaps.append(np.abs(self.weights[order].cumsum() - below).max())
        return max(gaps)


def truth(model, cells=12_000, rounds=12, points=50_000):
    """For uniform priors. Cells that may hold much mass are cut across their steepest direction.
    Random points in them then give an unbiased sum, however well that went."""
    layout, rng = Layout(model), np.random.default_rng(0)
    likelihood, size = Likelihood(layout), len(layout.names)
    low, high = np.array([(p.prior.low, p.prior.high) for p in layout.parameters]).T

    def misfit(at):
        scenes = map(layout.scene, low + (high - low) * at)
        return np.array([np.concatenate(likelihood.residuals(scene, 0.04)) for scene in scenes])

    def survey(centre, half):
        middle = misfit(centre)
        faces = (misfit(centre + half * axis) - middle for axis in np.eye(size))
        changes = np.nan_to_num(np.linalg.norm(list(faces), axis=2).T, nan=1e3)
        return np.column_stack([centre, half, changes, np.linalg.norm(middle, axis=1)])

    def promise(grid):
        least = np.maximum(grid[:, -1] - grid[:, 2 * size : -1].sum(axis=1), 0)
        return np.nan_to_num(np.log(grid[:, size : 2 * size]).sum(axis=1) - least**2 / 2, nan=-1e9)

    side = round(cells ** (1 / size))
    centre = np.array(list(product((np.arange(side) + 0.5) / side, repeat=size)))
    grid = survey(centre, np.full_like(centre, 0.5 / side))
    for _ in range(rounds):
        coarse = grid[:, 2 * size : -1].sum(axis=1)
        urgent = np.argsort(-promise(grid) - np.log(coarse + 1e-9))[: cells // 8]
        centre, half, changes, _ = np.split(grid[urgent], size * np.arange(1, 4), axis=1)
        shift = half * np.eye(size)[changes.argmax(axis=1)] / 2
        children = (survey(centre + way * shift, half - shift) for way in (-1, 1))
        grid = np.vstack([np.delete(grid, urgent, axis=0), *children])

    def scattered(*hopes):
        """Points in cells that are chosen by any of these log masses: their ln L and weights."""
        chance = softmax(hopes, axis=1).mean(axis=0)
        chosen = rng.choice(len(grid), points, p=chance)
        at = grid[chosen, :size] + grid[chosen, size : 2 * size] * rng.uniform(
            -1, 1, (points, size)
        )
        logs = [likelihood.score(layout.scene(low + (high - low) * x)).log_likelihood for x in at]
        return at, np.array(logs), logs + volumes[chosen] - np.log(points * chance[chosen])

    # The misfit knows no walls, so a first pass looks at the likelihood itself.
    volumes = np.log(2 * grid[:, size : 2 * size]).sum(axis=1)
    at, logs, _ = scattered(promise(grid), 0.3 * promise(grid))
    logs = logs.clip(min=-1e9)  # it may have lost an image everywhere
    nearby = logs[KDTree(at).query(grid[:, :size], 8)[1]].max(axis=1)
    at, _, logs = scattered(promise(grid), volumes + nearby, volumes + 0.5 * nearby)
    return Truth(np.logaddexp.reduce(logs), low + (high - low) * at, softmax(logs))
