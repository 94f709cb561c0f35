"""Predicted images, magnifications and redshifts, where the answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Table

from hpc_lens.cluster.products.ensemble import Ensemble, ensemble
from hpc_lens.cluster.products.objects import predict_objects
from hpc_lens.cluster.products.predict import follow, predict_images
from hpc_lens.cluster.products.redshift import predict_redshifts
from hpc_lens.cluster.products.targets import Targets
from hpc_lens.engines.native import NativeEngine
from hpc_lens.errors import InputError
from hpc_lens.runs.tables import write_table


def test_observed_images_are_the_likelihoods_and_the_rest_are_listed_too(jittered):
    models = jittered("cluster-1", draws=6, spread=1e-4)
    table = predict_images(models, workers=2)
    fit = NativeEngine(models.layout.setup).fit(models.scene(0))
    seen = {row["image"]: row for row in table if row["observed"]}
    ours = [(seen[image.id]["x"], seen[image.id]["y"]) for image in models.layout.setup.images]
    np.testing.assert_allclose(ours, fit.predicted, atol=1e-4)
    hidden = table[~table["observed"]]
    assert np.any((hidden["magnification"] < 0.01) & (hidden["near"] != ""))
    for source in table.group_by("source").groups:
        assert source["parity"] @ source["probability"] == pytest.approx(1)
        assert source["type"][0] == "minimum"
    for row in seen.values():
        assert row["magnification_p16"] < row["magnification_p84"] < 1.1 * row["magnification"]
    np.testing.assert_equal(dict(table.columns), dict(predict_images(models, workers=1).columns))


def test_delays_and_intervals_of_an_isothermal_sphere(lens_of):
    from hpc_lens.cluster.priors import Prior

    model = lens_of(("sis", 0.4, {"sigma": Prior("uniform", 500, 1000)}))
    sigma = np.array([800.0, 700.0, 750.0, 800.0, 850.0, 900.0])[:, None]
    source = Targets(["s"], [3.0], [0.0], [2.0])
    outer, inner = predict_images(Ensemble(model, sigma[0], sigma[1:]), sources=source, workers=1)

    near, far = FlatLambdaCDM(70, 0.3).comoving_distance([0.4, 2.0]).to_value("lyr")
    ring = 4 * np.pi * (sigma[1:, 0] / 299792.458) ** 2 * (1 - near / far)
    days = 365.25 * near * far / (far - near) * 2 * ring * np.radians(3 / 3600)
    assert (outer["delay"], outer["parity"], inner["parity"]) == (0, 1, -1)
    found = [inner[f"delay_p{p}"] for p in (16, 50, 84)]
    np.testing.assert_allclose(found, np.percentile(days, [16, 50, 84]), rtol=1e-6)
    assert outer["magnification_p50"] == pytest.approx(1 + np.degrees(ring[2]) * 1200)


def test_images_are_followed_through_a_change_of_order_and_a_new_pair():
    lone, far = [0, 0, 3, 0, 0], [30, 0, 2, 9, 0]
    pair = [[10, 10, 20, 5, 0], [10.5, 10, 20, 6, 1]]
    tracks = follow([np.array(rows, float) for rows in ([lone, far], [far, *pair, lone], [lone])])
    expected = [[0, 30, np.nan, np.nan], [0, 30, 10, 10.5], [0, np.nan, np.nan, np.nan]]
    np.testing.assert_array_equal(tracks[:, :, 0], expected)


def test_marginalised_sources_are_drawn_from_their_posterior(jittered):
    """A source's uncertainty moves the images even if the lens is known exactly."""
    exact = jittered("tiny")
    models = Ensemble(
        replace(exact.model, source="marginalised"), exact.best, exact.best + np.zeros((400, 1))
    )
    family = models.model.families[0]
    x, y = np.transpose([(image.x, image.y) for image in family.images])
    magnify = np.linalg.inv(models.optics().trace(x, y, family.z).jacobian)
    offsets = np.array([models.sources(n)[:, 0] for n in range(1, 401)]) - models.sources(0)[:, 0]
    chi2 = ((magnify @ offsets.T / 0.2) ** 2).sum(axis=(0, 1))
    assert chi2.mean() == pytest.approx(2, abs=0.3)


def test_an_einstein_ring_is_reported(lens_of):
    model = lens_of(("dpie", 0.4, {"sigma": 900.0, "r_core": 2.0, "r_cut": 500.0}))
    table = predict_images(model, sources=Targets(["axis"], [0.0], [0.0], [2.0]))
    assert "Einstein ring" in table.meta["comments"][0]
    assert list(table["type"]) == ["maximum"]


def test_objects_of_one_family_share_a_source_and_predict_each_other(jittered):
    models = jittered("cluster-1")
    family = models.model.families[3]
    ids, x, y = zip(*((image.id, image.x, image.y) for image in family.images), strict=True)
    objects = Targets([*ids, "front"], [*x, 1.0], [*y, 2.0], [family.z] * len(x) + [0.2])
    table = predict_objects(models, objects)
    assert np.ptp(table["source_ra"][:-1]) + np.ptp(table["source_dec"][:-1]) < 1e-8
    assert (table["magnification"][-1], table["source_y"][-1]) == (1, 2)
    inverse = (1 - table["convergence"]) ** 2 - table["shear"] ** 2
    np.testing.assert_allclose(table["parity"] * table["magnification"], 1 / inverse)

    images = predict_images(models, objects=objects.take(slice(1)))
    assert list(images["delay"][images["observed"]]) == [0]
    assert all(
        np.hypot(images["x"] - a, images["y"] - b).min() < 1e-3 for a, b in zip(x, y, strict=True)
    )


def test_model_redshifts_are_the_true_ones(jittered):
    models = jittered("cluster-1", draws=3, spread=1e-4)
    families = models.model.families
    candidates = {f.id: np.array([(image.x, image.y) for image in f.images]) for f in families}
    candidates["chance"] = np.array([(20.0, 3.0), (21.0, -15.0), (-3.0, 8.0), (40.0, 40.0)])
    table = predict_redshifts(models, candidates, workers=1)
    true = np.array([family.z for family in families])
    np.testing.assert_allclose(table["z"][:-1], true, rtol=0.02)
    assert np.all((table["z_p16"][:-1] < true) & (true < table["z_p84"][:-1]))
    assert all("chance" in note for note in table.meta["comments"])
    assert "fits at no redshift" in table.meta["comments"][-1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,1,2,\n", "line 2: there is no redshift"), ("a,1,2,2\nb,1,2,-99\n", "line 3: z must")],
)
def test_bad_catalogues_are_refused_by_line(two_planes, tmp_path, rows, message):
    (tmp_path / "objects.csv").write_text("id,x,y,z\n" + rows)
    with pytest.raises(InputError, match=message):
        predict_objects(two_planes, tmp_path / "objects.csv")


def test_a_candidates_rms_does_not_depend_on_how_its_error_is_split(two_planes):
    candidates = {"7": np.array([(20.0, 3.0), (-15.0, -4.0), (-3.0, 18.0)])}
    whole = predict_redshifts(two_planes, candidates, error=0.5)
    split = predict_redshifts(replace(two_planes, extra_error=0.4), candidates, error=0.3)
    assert split["rms"][0] == pytest.approx(whole["rms"][0])


def test_one_image_gives_no_redshift(two_planes):
    with pytest.raises(InputError, match="two images"):
        predict_redshifts(ensemble(two_planes), {"7": np.array([[1.0, 2.0]])})


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("ecsv", ["007", "=1+1", "é"]),
        ("csv", ["007", "'=1+1", "é"]),
        ("fits", ["007", "=1+1", "\\xe9"]),
    ],
)
def test_ids_stay_text(tmp_path, suffix, expected):
    write_table(Table({"id": ["007", "=1+1", "é"], "x": [-1.0, 0, 1]}), tmp_path / f"t.{suffix}")
    table = Table.read(tmp_path / f"t.{suffix}")
    assert (list(table["id"]), table["x"][0]) == (expected, -1)


def test_an_id_is_never_taken_for_a_comment(tmp_path):
    table = Table({"id": ["#1", "b"], "x": [0.5, np.nan], "seen": [True, False]}, units={"x": "d"})
    write_table(table, tmp_path / "t.ecsv")
    found = Table.read(tmp_path / "t.ecsv")
    np.testing.assert_equal(dict(found.columns), dict(table.columns))
    assert found["x"].unit == "d"


def test_spaces_do_not_hide_a_formula(tmp_path):
    write_table(Table({"id": [" =1+1"]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[1].startswith("'")


def test_empty_and_ragged_requests_are_refused(two_planes):
    for targets in Targets([], [], [], []), Targets(["a", "b"], [1, 2, 3], [1, 2], 2.0):
        with pytest.raises(InputError, match="for each"):
            predict_objects(two_planes, targets)
    with pytest.raises(InputError, match="no candidates"):
        predict_redshifts(two_planes, {})


def test_a_redshifts_error_widens_an_objects_intervals(lens_of, tmp_path):
    from hpc_lens.cluster.priors import Prior

    model = lens_of(("sis", 0.4, {"sigma": Prior("uniform", 500, 1000)}))
    models = Ensemble(model, np.array([800.0]), np.full((400, 1), 800.0))
    (path := tmp_path / "objects.csv").write_text("id,x,y,z,z_error\na,20,0,1.5,0.3\nb,20,0,1.5,\n")
    loose, sharp = predict_objects(models, path)
    ends = predict_objects(models, Targets(["low", "high"], 20, 0, 1.5 + 0.9945 * np.r_[-0.3, 0.3]))
    found = [loose["magnification_p16"], loose["magnification_p84"]]
    assert found == pytest.approx(ends["magnification"], rel=2e-3)
    assert sharp["magnification_p16"] == sharp["magnification_p84"] == loose["magnification"]
    for table in predict_objects(model, path), predict_images(model, objects=path):
        assert any("z_error is not used" in note for note in table.meta["comments"])
    path.write_text("id,x,y,z,z_error\na,20,0,1.5,-1\n")
    with pytest.raises(InputError, match=r"2.*z_error must be"):
        predict_objects(models, path)
