"""The likelihood with the missing mass integrated out, and the whole lenses drawn from it."""

from dataclasses import replace

import numpy as np
import pytest
from features import CASES, critical_points, fluxes_and_delays, planes
from scipy import stats

import hpc_lens
from hpc_lens.cluster.layout import Layout
from hpc_lens.cluster.likelihood import Likelihood
from hpc_lens.cluster.model_error import marginal
from hpc_lens.cluster.model_error.draws import Realiser
from hpc_lens.cluster.model_error.gaussian import Mixed
from hpc_lens.cluster.model_error.reference import absorb, bare_reference, find_peak, linearise
from hpc_lens.cluster.model_error.validation import Linear, leave_out, systems
from hpc_lens.cluster.posterior import Posterior
from hpc_lens.lensing.optics import Optics

each_case = pytest.mark.parametrize(
    "changes",
    [CASES[2], [fluxes_and_delays, planes]],
    ids=lambda c: "+".join(f.__name__ for f in c),
)


def with_field(model, changes=()):
    model = replace(model, source="marginalised", model_error="sampled")
    for change in changes:
        model = change(model)
    return Posterior(model)


def perturbed(posterior, size):
    """Linearised about a lens that has some missing mass already."""
    reference, rng = bare_reference(posterior.layout, {}), np.random.default_rng(0)
    tilt, coefficients = (
        rng.normal(size=a.shape) for a in (reference.tilt, reference.coefficients)
    )
    reference = reference._replace(tilt=0.1 * tilt, coefficients=size * coefficients)
    return linearise(posterior.layout, reference)


@pytest.mark.parametrize("size", [6, 7])
def test_a_mixed_gaussian_is_scipys(size):
    rng = np.random.default_rng(size)
    roots, variances, y = rng.normal(size=(3, size, 4)), rng.uniform(1, 2, 3), rng.normal(size=size)
    matrices = roots @ roots.transpose(0, 2, 1)

    def density(v):
        return stats.multivariate_normal(cov=np.tensordot(v, matrices, 1)).logpdf(y)

    norm, solved, slopes = Mixed(matrices).score(variances, y)
    assert norm - y @ solved / 2 - size * np.log(2 * np.pi) / 2 == pytest.approx(density(variances))
    steps = 1e-6 * np.eye(3)
    expected = [(density(variances + h) - density(variances - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(slopes(), expected, rtol=1e-5)


@each_case
def test_the_response_to_each_block_is_that_of_the_whole_lens(tiny, changes):
    linear = perturbed(with_field(tiny, changes), 0.003)
    bare, rng = linear.layout.scene(linear.reference.theta), np.random.default_rng(1)
    for index, block in enumerate(linear.blocks):
        step = 1e-5 * rng.normal(size=len(block))

        def constraints(shift, index=index):
            blocks = [b + shift if n == index else b for n, b in enumerate(linear.blocks)]
            return linear.residuals_of(linear.basis.applied(bare, blocks), linear.seen.position)[0]

        exact = (constraints(step) - constraints(-step)) / 2
        # It leaves out that the line of sight, itself faint, bends rays that the rest has moved.
        assert np.linalg.norm(linear.rows[index] @ step - exact) < 0.1 * np.linalg.norm(exact), (
            index
        )


@pytest.mark.parametrize("block", [220, 10])
@pytest.mark.parametrize("changes", [[fluxes_and_delays], *CASES[1:]], ids=range(len(CASES)))
def test_gradient(tiny, changes, block, monkeypatch):
    monkeypatch.setattr(marginal, "BLOCK", block)
    posterior = with_field(tiny, changes)
    absorb(posterior, perturbed(posterior, 0.003))
    u = posterior.prior.unit(posterior.layout.start) + 0.01
    value, gradient = posterior.gradient(u)
    assert value == posterior.log_density(u) > -np.inf
    steps = 1e-5 * np.eye(len(u))
    differences = [posterior.log_density(u + h) - posterior.log_density(u - h) for h in steps]
    # Critical points, and delays through several planes, are exact only where the data are met.
    slack = 0.03 * np.linalg.norm(gradient) if critical_points in changes else 2e-3
    np.testing.assert_allclose(gradient, np.divide(differences, 2e-5), rtol=2e-3, atol=slack)


def test_the_field_may_not_mend_a_lens_that_is_wholly_wrong(tiny):
    """Where it is largest, the linearised likelihood would hardly mind."""
    posterior = with_field(tiny)
    layout = posterior.layout
    absorb(posterior, linearise(layout, bare_reference(layout, {})))

    def log_likelihood(sigma):
        known = {"halo.sigma": sigma, "model_error.amplitude": 0.29, "model_error.large_slope": 0.9}
        theta = np.array([*map(known.get, layout.names, layout.start, strict=True)])
        return posterior.likelihood.score(layout.scene(theta)).log_likelihood

    assert log_likelihood(750) < log_likelihood(1080) - 100


def test_without_missing_mass_it_is_the_image_plane_likelihood(tiny):
    """Of images with no noise, whose errors are small enough for the lens to be linear."""
    exact = hpc_lens.simulate(tiny, error=0.01, noise=False).model
    posterior = with_field(exact)
    layout = posterior.layout
    reference = bare_reference(layout, {"model_error.amplitude": 1e-5})
    absorb(posterior, linearise(layout, reference))
    scene = layout.scene(reference.theta)
    assert posterior.likelihood.score(scene).log_likelihood == pytest.approx(
        Likelihood(layout).score(scene).log_likelihood, abs=0.3
    )


@pytest.mark.parametrize("changes", [CASES[2], [fluxes_and_delays, critical_points]], ids="ab")
def test_each_draw_is_one_lens_that_makes_every_image(tiny, changes):
    posterior = with_field(tiny, changes)
    layout = posterior.layout
    linear = linearise(layout, find_peak(posterior, {}).reference)
    realiser, optics, seen = Realiser(linear), Optics(layout.setup), linear.seen
    wholes = [realiser(linear.reference.theta, np.random.default_rng(n)) for n in range(8)]
    wholes = [whole for whole in wholes if not whole.fit.lost.any()]
    assert len(wholes) > 4
    for scene, fit in wholes:
        optics.load(scene)
        traced = optics.rays(*fit.predicted.T, scene.z[seen.family])[:2]
        np.testing.assert_allclose(traced.T, fit.sources[seen.family], atol=0.02)
        assert np.abs(fit.predicted.T - seen.position).max() < 2.5


def test_leaving_a_system_out_is_refitting_without_it(tiny):
    """In the linear model, where the refit is a conditional Gaussian of traced-back positions."""
    posterior = with_field(tiny)
    linear = linearise(posterior.layout, bare_reference(posterior.layout, {}))
    data = Linear.of(posterior, linear, linear.variances(linear.scene))
    found, seen = leave_out(linear, data), linear.seen
    family = np.flatnonzero(np.diff(seen.first) > 2)[0]
    image = seen.first[family] + 1
    rows = np.tile(linear.constraints.later, 2)
    assert (systems(linear) == systems(linear)[family]).sum() == 1

    asked = np.flatnonzero(rows == image)
    known = np.setdiff1d(np.arange(len(data.y)), asked)
    y, total = data.y - data.slopes @ data.u, data.covariance + data.slopes @ data.slopes.T
    gain = np.linalg.solve(total[np.ix_(known, known)], total[np.ix_(known, asked)]).T
    miss = y[asked] - gain @ y[known]
    spread = total[np.ix_(asked, asked)] - gain @ total[np.ix_(known, asked)]
    (row,) = np.flatnonzero(found.images == image)
    assert found.chi2[row] == pytest.approx(miss @ np.linalg.solve(spread, miss), rel=1e-4)
    jacobian = linear.jacobian.values[:, image].reshape(2, 2)
    np.testing.assert_allclose(jacobian @ found.offsets[row], -miss, rtol=1e-4)


def test_knots_of_one_galaxy_are_left_out_together(tiny):
    first = tiny.families[0]
    knots = tuple(replace(image, id=f"{image.id}'", x=image.x + 0.1) for image in first.images)
    families = (*tiny.families, replace(first, id="knot", images=knots))
    layout = Layout(replace(tiny, families=families, source="marginalised", model_error="sampled"))
    labels = systems(linearise(layout, bare_reference(layout, {})))
    assert labels[0] == labels[-1] and len(set(labels)) > 2
