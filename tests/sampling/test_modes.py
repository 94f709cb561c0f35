"""Telling modes apart in a warm-up's trail and in a finished chain."""

import numpy as np
import pytest

from hpc_lens.sampling.bias import Bias, Biased
from hpc_lens.sampling.hamiltonian import Tuning
from hpc_lens.sampling.mirror import find_mirror
from hpc_lens.sampling.valleys import separate
from hpc_lens.sampling.warp import KNOTS, Warp, Warped

SIZE = 12
FLAT = np.zeros(SIZE, bool)
ROUND = Tuning(np.zeros((1, SIZE)), np.eye(SIZE)[None], np.eye(SIZE)[None], *np.ones((3, 1)))
SHIFT = np.full(SIZE, 3 / np.sqrt(SIZE))  # the modes are 6 sigma apart, but 1.7 in each coordinate


class Pair:
    circular, exact = FLAT, None

    def get(self):
        return self

    def gradient(self, u):
        return np.log(np.cosh(u @ SHIFT)) - u @ u / 2, np.tanh(u @ SHIFT) * SHIFT - u


def trail_of(switching):
    rng = np.random.default_rng(0)
    side = np.cumprod(np.where(rng.random((400, 8)) < switching, -1, 1), axis=0)
    return rng.standard_normal((400, 8, SIZE)) + side[..., None] * SHIFT


def landmarks(u):
    return np.array([1.0, u[0] - u[1], u @ SHIFT / 3 - 0.2])


def test_a_seldom_crossed_barrier_in_no_coordinate_is_found_filled_and_reported():
    positions = trail_of(switching=0.01)
    mirror = find_mirror(landmarks, positions, np.eye(SIZE))
    np.testing.assert_allclose(mirror.normal, [SHIFT / 3], atol=1e-9)
    np.testing.assert_allclose(mirror.places, [[-3, 0.2, 3]], atol=0.1)
    draws = positions.reshape(-1, SIZE)
    field = Biased(Pair(), Bias.across(mirror.normal[0], mirror.places[0, ::2], draws))
    assert field.lift(0 * SHIFT) > 2.5
    assert field.lift(1.5 * SHIFT) == field.lift(-1.5 * SHIFT) == 0
    assert not separate(draws, ROUND, FLAT, draws)[1].any()
    found = separate(draws, ROUND, FLAT, draws @ mirror.normal.T)[1]
    assert np.corrcoef(found, draws @ SHIFT > 0)[0, 1] > 0.98


def test_a_barrier_that_is_often_crossed_gets_no_mirror():
    assert len(find_mirror(landmarks, trail_of(switching=0.2), np.eye(SIZE)).normal) == 0


@pytest.mark.parametrize(("shift", "count"), [(0.0, 1), (2.0, 1), (8.0, 2)])
def test_a_light_mode_in_one_coordinate_is_reported(shift, count):
    draws = np.random.default_rng(1).standard_normal((3000, SIZE))
    draws[:300, 4] += shift
    draws[:, 5] = np.exp(draws[:, 5])  # a long tail is no mode
    found = separate(draws, ROUND, FLAT, draws)[1]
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
    steps = 1e-6 * np.eye(SIZE)
    differences = [(gradient(y[0] + h)[0] - gradient(y[0] - h)[0]) / 2e-6 for h in steps]
    np.testing.assert_allclose(force, differences, atol=1e-5)
