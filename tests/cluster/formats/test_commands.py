"""check, evaluate and convert."""

import json
import shutil

import numpy as np
import pytest

from hpc_lens.cluster.posterior import Posterior


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder.path)


def test_check_lists_what_was_understood(folder, command):
    folder.edit("model.par", "nlentille 7", "nlentille 6")
    folder.edit("images.cat", "4c", "9a")
    text = command("check", "model.par")
    for words in (
        "6 potentials (1 halo, 5 members), 12 images, 6 free parameters",
        "gaussian 1000 +- 100 km/s",
        "nlens leaves out 1 member(s): 6",
        "families with one image, which constrain nothing: 9",
        "ms per gradient",
        "Up to about 5 ranks",
    ):
        assert words in text
    assert "nothing.par: no such file" in command("check", "nothing.par", status=2)


def test_check_times_the_gradient_on_this_machine(command, monkeypatch):
    clock, gradient = [0.0], Posterior.gradient

    def slow(self, u):
        clock[0] += 0.012
        return gradient(self, u)

    monkeypatch.setattr(Posterior, "gradient", slow)
    monkeypatch.setattr("hpc_lens.cluster.products.description.process_time", lambda: clock[0])
    text = " ".join(command("check", "model.toml").split())
    assert "12 ms per gradient, or 20 min of one core for 100,000" in text
    assert "Up to about 257 ranks" in text
    assert clock[0] < 0.15


def test_evaluate(folder, command):
    found = json.loads(command("evaluate", "model.par", "--json"))
    assert found["lost"] == []
    assert found["chi2"] == pytest.approx(12 * (found["rms"] / 0.2) ** 2)
    norm = 12 * np.log(2 * np.pi * 0.2**2)
    assert found["log_likelihood"] == pytest.approx(-found["chi2"] / 2 - norm)
    assert f"chi2   {found['chi2']:.2f}" in command("evaluate", "model.par")

    folder.edit("model.par", "multfile 1 images.cat", "")
    assert "--images" in command("evaluate", "model.par", status=2)
    wider = json.loads(
        command("evaluate", "model.par", "--images", "images.csv", "--error", "0.4", "--json")
    )
    assert wider["chi2"] == pytest.approx(found["chi2"] / 4, rel=1e-4)
    assert "choose from" in command("evaluate", "model.toml", "--source", "mean", status=2)
    assert "positive" in command("evaluate", "model.toml", "--error", "-1", status=2)
    assert "no engine" in command("evaluate", "model.toml", "--engine", "other", status=2)


def test_evaluate_names_lost_images_in_strict_json(folder, command):
    folder.edit("model.par", "v_disp 1080.0", "v_disp 300")
    found = json.loads(command("evaluate", "model.par", "--json"), parse_constant=pytest.fail)
    assert found["lost"] and found["log_likelihood"] is None


def test_evaluate_refuses_an_impossible_start(folder, command):
    folder.edit("model.par", "core_radius 11.0", "core_radius 5000")
    assert "core radius of O1" in command("evaluate", "model.par", status=2)


@pytest.mark.skipif(not shutil.which("lenstool"), reason="LENSTOOL is not on PATH")
def test_evaluate_on_lenstool(command):
    ours, theirs = (
        json.loads(command("evaluate", "model.par", "--json", "--engine", engine))
        for engine in ("native", "lenstool")
    )
    assert theirs["chi2"] == pytest.approx(ours["chi2"], rel=0.02)


def test_convert_overwrites_nothing_unasked(folder, command):
    before = folder.read("model.toml")
    assert "this file exists" in command("convert", "model.par", status=2)
    assert folder.read("model.toml") == before and not list(folder.path.glob("*.ecsv"))
    assert "must end in .toml" in command(
        "convert", "model.par", "-o", "model.par", "--force", status=2
    )
    command("convert", "model.par", "-o", "new/a.toml")
    command("convert", "bayeslens.dat", "model.toml", "--force")
    assert folder.load("new/a.toml") == folder.load("model.par")
    assert folder.load("model.toml") == folder.load("bayeslens.dat")


def test_a_shear_model_is_no_cluster(folder, command):
    folder.write("field.toml", '[shear]\ncatalogue = "shapes.fits"')
    assert "shear field" in command("evaluate", "field.toml", status=2)
    assert "shear field" in command("convert", "field.toml", "-o", "other.toml", status=2)
    assert "shapes.fits" in command("check", "field.toml", status=2)
