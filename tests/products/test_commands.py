"""`example`, `simulate`, `maps` and `predict`, as a user types them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import hpc_lens
from hpc_lens.cli import main


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main([str(word) for word in words])
    return ended.value.code


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The tiny mock, and a short run of it."""
    folder = tmp_path_factory.mktemp("products")
    assert command("example", "tiny", folder) == 0
    hpc_lens.sample(
        folder / "model.toml", folder / "run.h5", steps=20, seed=1, workers=1, quiet=True
    )
    return folder


def test_an_example_has_the_truth_of_every_parameter_and_is_not_overwritten(folder, capsys):
    truth = json.loads((folder / "truth.json").read_text())
    assert list(truth) == hpc_lens.open_run(folder / "run.h5").names
    assert command("example", "tiny", folder, "--seed", 1) == 2
    assert json.loads((folder / "truth.json").read_text()) == truth
    assert command("example", "cluster-9", folder / "other") == 2
    assert "cluster-1" in capsys.readouterr().err


def test_maps_from_a_run_bracket_the_truth(folder, tmp_path):
    options = ["--quantity", "convergence", "--size", 50, "--frontier-fields", "--no-curves"]
    assert (
        command(
            "maps", folder / "run.h5", "-o", tmp_path / "run", *options, "--percentiles", "1,99"
        )
        == 0
    )
    assert command("maps", folder / "model.toml", "-o", tmp_path / "true", *options) == 0
    truth = fits.getdata(tmp_path / "true/convergence.fits")
    with fits.open(tmp_path / "run/convergence.fits") as hdus:
        assert np.mean((hdus["P1"].data < truth) & (truth < hdus["P99"].data)) > 0.9
        assert np.median(hdus["P99"].data / hdus["P1"].data) < 1.2
        assert (hdus[0].header["DLS_DS"], hdus[0].header["NDRAWS"]) == (1, 100)


@pytest.mark.parametrize(
    ("options", "column"),
    [
        ([], "delay_p84"),
        (["--objects", "model-images.ecsv"], "source_x_p16"),
        (["--objects", "model-images.ecsv", "--counter-images"], "probability"),
        (["--sources", "model-members.ecsv", "--z", 2], "probability"),
        (["--candidates", "model-images.ecsv"], "z_p84"),
    ],
)
def test_predictions_are_printed_or_written(folder, tmp_path, monkeypatch, capsys, options, column):
    monkeypatch.chdir(folder)
    words = ["predict", "run.h5", "--draws", 3, "--workers", 1, *options]
    assert command(*words, "-o", tmp_path / "out.fits") == command(*words) == 0
    assert np.isfinite(Table.read(tmp_path / "out.fits")[column]).all()
    assert "68%" in capsys.readouterr().out


def test_a_simulation_can_be_read_and_scored(folder, tmp_path):
    assert command("simulate", folder / "run.h5", tmp_path, "--count", 4, "--error", 0.1) == 0
    families = hpc_lens.load_model(tmp_path / "model.toml").families
    assert (len(families), families[0].images[0].error_a) == (4, 0.1)
    best = hpc_lens.open_run(folder / "run.h5").best
    assert list(json.loads((tmp_path / "truth.json").read_text()).values()) == best.tolist()


@pytest.mark.parametrize(
    "words",
    [
        "maps run.h5 -o out --z 2 --frontier-fields",
        "maps run.h5 -o out --like truth.json",
        "maps run.h5 -o out --percentiles half",
        "maps absent.h5 -o out",
        "predict run.h5 -o out.xls",
        "predict run.h5 --objects absent.csv",
        "predict run.h5 --counter-images",
        "simulate model.toml out --count 0",
        "simulate model.toml out --error nan",
    ],
)
def test_bad_input_is_refused(folder, monkeypatch, words):
    monkeypatch.chdir(folder)
    assert command(*words.split()) == 2
    assert not list(folder.glob("out*"))


def test_mpi_ranks_make_the_same_maps(folder, tmp_path):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not mpiexec:
        pytest.skip("this environment has no mpiexec")
    words = ["maps", folder / "run.h5", "--quantity", "shear", "--size", "80", "--draws", "4", "-o"]
    subprocess.run(
        [mpiexec, "-n", "3", sys.executable, "-m", "hpc_lens", *words, tmp_path / "mpi"], check=True
    )
    assert command(*words, tmp_path / "alone", "--workers", 1) == 0
    for name in ("shear1.fits", "caustic.reg"):
        assert (tmp_path / "mpi" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()
