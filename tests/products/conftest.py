import numpy as np
import pytest

from hpc_lens.cluster.model import ClusterModel, Halo
from hpc_lens.products import mocks
from hpc_lens.products.ensemble import Ensemble, ensemble
from hpc_lens.profiles import profiles


@pytest.fixture(scope="session")
def lens_of():
    """Build a model from (profile, z, parameters) triples."""

    def build(*halos, reference=(150.0, -60.0)):
        made = []
        for number, (profile, z, given) in enumerate(halos):
            defaults = {p.name: p.default for p in profiles()[profile].parameters}
            made.append(Halo(f"h{number}", profile, z, defaults | given))
        return ClusterModel(reference, tuple(made))

    return build


@pytest.fixture(scope="session")
def jittered():
    """A mock at its truth, with draws that scatter slightly around it."""

    def build(name, draws=0, spread=0.002):
        mock = mocks.example(name)
        theta = np.array([mock.truth[name] for name in ensemble(mock.model).layout.names])
        steps = np.random.default_rng(0).normal(1, spread, (draws, len(theta)))
        return Ensemble(mock.model, theta, theta * steps)

    return build


@pytest.fixture(scope="session")
def two_planes(lens_of):
    """An elliptical cluster with galaxies, a group behind it, and external shear."""
    rng = np.random.default_rng(3)
    halo = {"ellipticity": 0.5, "angle": 30.0, "sigma": 950.0, "r_core": 4.0, "r_cut": 500.0}
    galaxies = [
        ("dpie", z, {"x": x, "y": y, "ellipticity": e, "angle": 500 * e, "sigma": 170.0,
                     "r_core": 0.02, "r_cut": 6.0})
        for z, x, y, e in zip(
            [0.4] * 12 + [1.1] * 3, *rng.uniform(-25, 25, (2, 15)), rng.uniform(0, 0.8, 15),
            strict=True,
        )
    ]  # fmt: skip
    return lens_of(("dpie", 0.4, halo), *galaxies, ("shear", 0.4, {"gamma": 0.05, "angle": 70.0}))
