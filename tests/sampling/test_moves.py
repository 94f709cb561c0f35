"""Warm-up, both moves and the evidence, on densities whose answers are known."""

import numpy as np
import pytest
from scipy import stats

from hpc_lens.runtime.pool import SerialPool
from hpc_lens.sampling import diagnostics
from hpc_lens.sampling.ensemble import Ensemble, walker_count
from hpc_lens.sampling.evidence import log_evidence


class Toy:
    """A target from its residuals. `known` turns draws into independent unit Gaussians."""

    size, exact, calls = 4, None, 0

    def __init__(self):
        self.circular, self.primary = np.zeros(self.size, bool), np.ones(self.size, bool)

    def draw_unit(self, rng):
        return rng.standard_normal(self.size)

    def smooth(self, u):
        return -(self.residuals(u, 0) ** 2).sum(axis=-1) / 2

    def log_density(self, u):
        return self.smooth(u)

    def gradient(self, u):
        return self.log_density(u), self.smooth(u + 1e-20j * np.eye(self.size)).imag / 1e-20

    def unmet(self, u):
        return np.ones(self.size, bool)

    def describe(self, u):
        return np.append(u, 0.0)

    def known(self, draws):
        return self.residuals(draws, 0)


class Correlated(Toy):
    size = 6
    root = np.geomspace(1, 300, 6)[:, None] * stats.ortho_group.rvs(6, random_state=0)

    def residuals(self, u, softening):
        return (u - 0.5) @ self.root.T


class Banana(Toy):
    def residuals(self, u, softening):
        return np.concatenate([2 * u[..., :1], 8 * (u[..., 1:] - 0.5 * u[..., :1] ** 2)], axis=-1)


class Slab(Toy):
    """A Gaussian between two close, curved walls, whose reported normal is wrong."""

    def height(self, u):
        return u[..., 0] - 0.1 * u[..., 1] ** 2

    def residuals(self, u, softening):
        return np.concatenate([self.height(u)[..., None], u[..., 1:]], axis=-1)

    def log_density(self, u):
        return self.smooth(u) if -0.1 < self.height(u) < 0.5 else -np.inf

    def wall_normals(self):
        yield np.array([1.0, 0.0, 0.05, 0.0])

    def known(self, draws):
        uniform = stats.truncnorm(-0.1, 0.5).cdf(self.height(draws))
        return np.concatenate([stats.norm.ppf(uniform)[..., None], draws[..., 1:]], axis=-1)


class Cliff(Toy):
    """The density drops by e^-2 at a place where no force says so."""

    def residuals(self, u, softening):
        return u

    def log_density(self, u):
        return self.smooth(u) - 2 * (u[0] > 0)

    def known(self, draws):
        p, low = stats.norm.cdf(draws[..., :1]), np.exp(-2)
        uniform = np.where(p < 0.5, p, 0.5 + low * (p - 0.5)) / (0.5 + low / 2)
        return np.concatenate([stats.norm.ppf(uniform), draws[..., 1:]], axis=-1)


class Circle(Toy):
    """A von Mises angle that peaks where its coordinate wraps."""

    def __init__(self):
        super().__init__()
        self.circular[0] = True

    def residuals(self, u, softening):
        return np.concatenate([2 * np.cos(u[..., :1] / 2), u[..., 1:]], axis=-1)

    def known(self, draws):
        uniform = stats.vonmises(1.0).cdf(draws[..., :1] % (2 * np.pi) - np.pi)
        return np.concatenate([stats.norm.ppf(uniform), draws[..., 1:]], axis=-1)


class Corrected(Correlated):
    """The exact density lies to one side of the one that proposes."""

    def exact(self, u):
        return -(self.known(u) ** 2).sum() / 2

    def known(self, draws):
        return self.residuals(draws, 0) - 0.25


class TwoModes(Toy):
    """Far apart, and one is 1.3 times as wide as the other in each of four coordinates."""

    def residuals(self, u, softening):
        right = u[..., :1].real > 0
        return np.where(right, (u - 1) / 0.026, (u + 1) / 0.02)


def sample(target, moves, steps):
    pool = SerialPool()
    walkers = walker_count(moves, target.size, None)
    ensemble = Ensemble(pool, pool.share(lambda: target), moves, walkers, seed=1, state={})
    while not (draws := ensemble.advance(steps)):
        pass
    return draws.chain


@pytest.mark.parametrize(
    ("kind", "moves", "steps"),
    [(kind, "hmc", 500) for kind in (Correlated, Banana, Slab, Cliff, Circle, Corrected)]
    + [(kind, "stretch", 2000) for kind in (Slab, Circle, Corrected)],
)
def test_each_move_samples_a_known_distribution(kind, moves, steps):
    target = kind()
    normal = target.known(sample(target, moves, steps))
    for moment, mean, variance in ((normal, 0, 1), (normal**2, 1, 2)):
        ess = diagnostics.describe(moment, np.zeros(target.size))["ess"]
        assert ess.min() > 300
        assert np.all(np.abs(moment.mean(axis=(0, 1)) - mean) < 4 * np.sqrt(variance / ess))


def test_jumps_give_separate_modes_their_shares():
    target = TwoModes()
    chain = sample(target, "hmc", 600)
    share = (chain[..., 0] > 0).mean(axis=0)
    assert share.mean() == pytest.approx(1.3**4 / (1 + 1.3**4), abs=0.03)
    assert np.ptp(share) < 0.25
    assert target.known(chain).std() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    ("kind", "volume"),
    [
        (Correlated, 1 / abs(np.linalg.det(Correlated.root))),
        (Banana, 1 / (2 * 8**3)),
        (Slab, stats.norm.cdf(0.5) - stats.norm.cdf(-0.1)),
        (Circle, np.sqrt(2 * np.pi) * np.i0(1) / np.e),
        (TwoModes, 0.02**4 + 0.026**4),
    ],
)
def test_the_evidence_matches_the_analytic_one(kind, volume):
    target = kind()
    draws = sample(target, "hmc", 300).reshape(-1, target.size)
    mode = (draws[:, 0] > 0) * int(kind is TwoModes)

    def log_densities(points):
        return np.array([target.log_density(u) for u in points])

    rng = np.random.default_rng(0)
    ln_z, error = log_evidence(log_densities, draws, mode, target.circular, 0.3, rng)
    assert error < 0.07
    expected = np.log(volume) + target.size / 2 * np.log(2 * np.pi)
    assert ln_z == pytest.approx(expected, abs=min(0.2, 4 * error))
