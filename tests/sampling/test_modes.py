"""Telling modes apart in a warm-up's trail and in a finished chain."""

import numpy as np
import pytest

from hpc_lens.sampling.bias import Biased
from hpc_lens.sampling.hamiltonian import Tuning
from hpc_lens.sampling.metric import Trail, reshape
from hpc_lens.sampling.modes import split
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
    positions = rng.standard_normal((400, 8, SIZE)) + side[..., None] * SHIFT
    forces = np.tanh(positions @ SHIFT)[..., None] * SHIFT - positions
    trail = Trail(positions, 0 * side, forces, 0 * forces, 0 * side, 1 + 0 * side)
    return trail, reshape(ROUND, trail, 0 * side, FLAT), 0 * side


def test_a_seldom_crossed_valley_in_no_coordinate_is_split_filled_and_reported():
    trail, whole, mode = trail_of(switching=0.01)
    tuning, bias = split(Pair(), whole, trail, mode)
    np.testing.assert_allclose(np.abs(tuning.centre), [SHIFT, SHIFT], atol=0.15)
    field = Biased(Pair(), bias)
    assert field.lift(0 * SHIFT) > 3 and field.lift(1.5 * SHIFT) == field.lift(-1.5 * SHIFT) == 0
    draws = trail.positions.reshape(-1, SIZE)
    found = separate(draws, tuning, FLAT, np.arange(SIZE))[1]
    assert abs(np.corrcoef(found, draws @ SHIFT > 0)[0, 1]) > 0.98


def test_a_valley_that_is_often_crossed_is_left_alone():
    trail, whole, mode = trail_of(switching=0.2)
    assert split(Pair(), whole, trail, mode) is None


@pytest.mark.parametrize(("shift", "count"), [(0.0, 1), (2.0, 1), (8.0, 2)])
def test_a_light_mode_in_one_coordinate_is_reported(shift, count):
    draws = np.random.default_rng(1).standard_normal((3000, SIZE))
    draws[:300, 4] += shift
    draws[:, 5] = np.exp(draws[:, 5])  # a long tail is no mode
    found = separate(draws, ROUND, FLAT, np.arange(SIZE))[1]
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
