"""Diagnostics, the stopping rule and the warnings."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from hpc_lens import open_run
from hpc_lens.runs.summary import disagreement, edge_warnings
from hpc_lens.sampling import diagnostics, driver
from hpc_lens.sampling.stopping import next_check


@pytest.mark.parametrize("steps", [49, 400])
def test_diagnostics_equal_arviz(steps):
    rng = np.random.default_rng(steps)
    drift = rng.normal(size=(steps, 4, 30)).cumsum(axis=0) * np.linspace(0, 0.3, 30)
    chain = (drift + rng.standard_t(3, drift.shape)).round(1)  # with ties, as rejections make
    found = diagnostics.describe(chain, np.zeros(30))
    axes = {"draw_axis": 0, "chain_axis": 1}
    np.testing.assert_allclose(found["ess"], array_stats.ess(chain, **axes), rtol=1e-9)
    np.testing.assert_allclose(found["rhat"], array_stats.rhat(chain, **axes), rtol=1e-9)
    np.testing.assert_allclose(found["p16"], np.percentile(chain, 16, axis=(0, 1)))


def test_an_angle_across_its_seam_is_one_peak():
    angles = np.random.default_rng(0).normal(179, 3, (500, 4, 1))
    wrapped = diagnostics.describe(angles % 180, np.array([180.0]))
    for key, value in diagnostics.describe(angles, np.zeros(1)).items():
        np.testing.assert_allclose(wrapped[key], value, rtol=1e-3)


def test_many_short_chains_are_compared_as_populations():
    """Each is too short for its own R-hat, which would be 1.05."""
    rng = np.random.default_rng(0)
    chain = 0.33 * rng.normal(size=(1, 128, 1)) + rng.normal(size=(20, 128, 1))
    assert array_stats.rhat(chain, draw_axis=0, chain_axis=1) > 1.03
    assert diagnostics.describe(chain, np.zeros(1))["rhat"] < 1.01
    for drift in (np.arange(128)[:, None] < 32, np.arange(20)[:, None, None] < 10):
        assert diagnostics.describe(chain + 0.5 * drift, np.zeros(1))["rhat"] > 1.015


def test_many_walkers_that_hardly_move_count_as_one_draw_each():
    rng = np.random.default_rng(0)
    chain = rng.normal(size=(1, 500, 1)) + 0.01 * rng.normal(size=(12, 500, 1))
    assert diagnostics.describe(chain, np.zeros(1))["ess"] == pytest.approx(500, rel=0.02)


def test_a_stuck_parameter_never_converges():
    found = diagnostics.describe(np.ones((100, 4, 1)), np.zeros(1))
    assert diagnostics.shortfall(found, 10) == np.inf


def test_the_run_stops_at_the_first_check_that_passes(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(diagnostics, "WORK_VALUES", 2000)  # several groups, as in a large model
    toy.run(tmp_path / "run.h5", toy.Toy(parameters=30), ess=300)
    run = open_run(tmp_path / "run.h5")

    def passes(steps):
        found = diagnostics.describe(run.chain()[:steps], run.periods)
        return found["ess"].min() >= 300 and found["rhat"].max() < 1.01

    checks = sorted({next_check(steps, 4) for steps in range(run.steps)})
    assert [passes(steps) for steps in checks] == [False] * (len(checks) - 1) + [True]
    assert run.converged
    for key, values in diagnostics.describe(run.chain(), run.periods).items():
        np.testing.assert_allclose(run.statistics[key], values, atol=1e-12)
    # An AR(1) chain with memory 1/2 has an autocorrelation time of 3.
    assert np.mean(run.statistics["ess"]) == pytest.approx(4 * run.steps / 3, rel=0.1)

    monkeypatch.setattr(driver, "BLOCK_SECONDS", 0)
    for steps in (7, checks[3], run.steps - 1, np.inf, np.inf):
        toy.run(tmp_path / "broken.h5", toy.Toy(parameters=30), ess=300, steps=steps)
    np.testing.assert_array_equal(open_run(tmp_path / "broken.h5").chain(), run.chain())

    toy.run(run.path, toy.Toy(parameters=30), ess=2 * run.statistics["ess"].min())
    assert open_run(run.path).steps > 1.5 * run.steps


def test_an_objection_withholds_convergence(toy, tmp_path):
    sampler = toy.Toy(memory=0)
    sampler.objections = lambda history: ["a better mode exists"]
    toy.run(tmp_path / "run.h5", sampler, ess=10, steps=400)
    summary = open_run(tmp_path / "run.h5").summary()
    assert (summary["converged"], summary["steps"]) == (False, 400)
    assert summary["warnings"] == ["a better mode exists"]


def test_only_a_pile_draws_the_edge_warning():
    rng, shape = np.random.default_rng(1), (2000, 4)
    columns = {
        "flat": rng.uniform(0, 10, shape),
        "central": rng.normal(5, 1, shape),
        "near": rng.gamma(4, 0.2, shape),
        "low": np.abs(rng.normal(0, 1, shape)),
        "high": 10 - rng.exponential(0.1, shape),
    }
    found = diagnostics.describe(np.stack(list(columns.values()), axis=2), np.zeros(5))
    warnings = list(edge_warnings(list(columns), np.tile([0.0, 10.0], (5, 1)), found))
    assert len(warnings) == 2
    assert warnings[0].startswith("low piles against the lower edge of its prior, 0")
    assert warnings[1].startswith("high piles against the upper edge of its prior, 10")


def test_walkers_that_disagree_are_named():
    chain = np.random.default_rng(2).normal(size=(1000, 4, 2))
    chain[:, 0, 1] += 2
    [warning] = disagreement(["a", "b"], diagnostics.describe(chain, np.zeros(2))["rhat"], 1000)
    assert "on b (R-hat" in warning
    assert "a (R-hat" not in warning
    assert warning.endswith("some 30,000 steps")
