"""The reference, its components and coordinates, and the modes that a finished chain shows."""

import numpy as np
import pytest
from scipy import stats

from hpc_lens.sampling import components, verdict
from hpc_lens.sampling.reference import FREEDOM, Reference, Tuning, mixture_at
from hpc_lens.sampling.tempering import Guide, rejections, schedule
from hpc_lens.sampling.valleys import separate
from hpc_lens.sampling.warp import KNOTS, Warp, Warped

SIZE = 20
FLAT = np.zeros(SIZE, bool)
SHIFT = np.full(SIZE, 3 / np.sqrt(SIZE))  # the modes are 6 sigma apart, but 1.3 in each coordinate


def round_ones(*centres):
    spread = np.tile(np.eye(len(centres[0])), (len(centres), 1, 1))
    return Tuning(
        np.ones(len(centres)), np.array(centres), spread, spread, *np.ones((3, len(centres)))
    )


class Pair:
    circular, exact = FLAT, None

    def get(self):
        return self

    def gradient(self, u):
        return np.log(np.cosh(u @ SHIFT)) - u @ u / 2, np.tanh(u @ SHIFT) * SHIFT - u


def differences(function, u):
    return [(function(u + h) - function(u - h)) / 2e-6 for h in 1e-6 * np.eye(len(u))]


def test_the_reference_is_scipys_mixture_and_draws_from_it():
    rng = np.random.default_rng(0)
    shapes = stats.wishart(6, np.eye(3) / 6).rvs(2, random_state=rng)
    tuning = round_ones([0.0, 0, 0], [1.0, 2, 0])
    tuning = tuning._replace(weight=np.array([1.0, 3.0]), spread=np.linalg.cholesky(shapes))
    reference = Reference(tuning, FLAT[:3])
    known = [
        stats.multivariate_t(*own, 3 + FREEDOM) for own in zip(tuning.centre, shapes, strict=True)
    ]
    u, force = np.array([0.5, 1.0, -0.3]), np.zeros(3)
    total, shares = mixture_at(reference.parts, u, force)
    np.testing.assert_allclose(
        np.exp(total + shares), [0.25 * known[0].pdf(u), 0.75 * known[1].pdf(u)]
    )
    np.testing.assert_allclose(force, differences(lambda u: reference.at(u)[0], u), atol=1e-6)
    theirs = np.vstack([own.rvs(n, rng) for own, n in zip(known, (2000, 6000), strict=True)])
    assert stats.ks_2samp([reference.draw(rng) for _ in theirs], theirs).pvalue.min() > 0.001


def test_a_cloud_is_split_only_where_that_fits_it_better():
    rng, label = np.random.default_rng(1), np.zeros(1000, int)
    cloud, one = rng.normal(size=(1000, 2)), round_ones([0.0, 0.0])
    assert not components.split(one, label, cloud, 1.0, FLAT[:2])[1].any()
    cloud[:300, 1] += 10
    assert sorted(np.bincount(components.split(one, label, cloud, 1.0, FLAT[:2])[1])) == [300, 700]
    assert not components.split(one, label, cloud, 500.0, FLAT[:2])[1].any()


def test_only_components_that_overlap_are_merged():
    tuning, label = round_ones(0 * SHIFT, 0.5 * SHIFT, 5 * SHIFT), np.array([0, 1, 1, 2, -1])
    merged, label = components.merge(tuning, label, 1.0, FLAT)
    np.testing.assert_equal(merged.centre, tuning.centre[1:])
    assert label.tolist() == [0, 0, 0, 1, -1]


def test_the_schedule_comes_to_equal_rejections():
    """Between Gaussians of widths 1 and 0.001, in four dimensions."""
    rng, betas = np.random.default_rng(2), np.array([0.0, 0.5, 1.0])

    def ratios():
        return -(1e6 - 1) / 2 * rng.chisquare(4, (2000, len(betas))) / (1 + (1e6 - 1) * betas)

    for _ in range(15):
        betas = schedule(betas, ratios())
    assert np.abs(rejections(betas, ratios()) - 0.58).max() < 0.12


def test_populations_that_disagree_are_objected_to():
    rng = np.random.default_rng(3)
    guide = Guide(round_ones([0.0], [9.0]), np.array([0.0, 1.0]), np.array(1))
    records = np.ones((1000, 4, 6))
    records[..., 0], records[..., 4:] = (
        rng.random((1000, 4)) < 0.3,
        rng.normal(0, 0.1, (1000, 4, 2)),
    )
    assert not list(verdict.objections(guide, records, 100))
    records[:, 0, 0], records[:, 1, 4:] = 0, records[:, 1, 4:] + 2
    shares, evidence = verdict.objections(guide, records, 100)
    assert "disagree on the share" in shares and "ln Z is uncertain" in evidence


def test_modes_that_no_coordinate_parts_are_told_apart():
    rng = np.random.default_rng(0)
    side = rng.random(3000) < 0.5
    draws = rng.standard_normal((3000, SIZE)) + np.where(side, 1, -1)[:, None] * SHIFT
    assert not separate(draws, round_ones(0 * SHIFT), FLAT, draws).any()
    for tuning, lines in (
        (round_ones(-SHIFT, SHIFT), draws),
        (round_ones(0 * SHIFT), draws @ SHIFT),
    ):
        assert (
            np.corrcoef(separate(draws, tuning, FLAT, lines.reshape(3000, -1)), side)[0, 1] > 0.98
        )


@pytest.mark.parametrize(("shift", "count"), [(0.0, 1), (2.0, 1), (8.0, 2)])
def test_a_light_mode_in_one_coordinate_is_reported(shift, count):
    draws = np.random.default_rng(1).standard_normal((3000, SIZE))
    draws[:300, 4] += shift
    draws[:, 5] = np.exp(draws[:, 5])  # a long tail is no mode
    found = separate(draws, round_ones(0 * SHIFT), FLAT, draws)
    assert len(np.unique(found)) == count
    assert found.sum() == pytest.approx(300 * (count - 1), abs=5)


def test_a_warp_has_its_inverse_and_its_gradient():
    rng = np.random.default_rng(2)
    warp = Warp.of_slopes(np.exp(rng.normal(0, 0.5, (SIZE, len(KNOTS)))))
    u = rng.normal(0, 3, (20, SIZE))
    y, slopes = warp.forward(u)
    np.testing.assert_allclose(warp.backward(y), u, atol=1e-12)
    gradient = Warped(Pair(), warp).gradient
    value, force = gradient(y[0])
    assert value == pytest.approx(Pair().gradient(u[0])[0] - np.log(slopes[0]).sum())
    np.testing.assert_allclose(force, differences(lambda y: gradient(y)[0], y[0]), atol=1e-5)
