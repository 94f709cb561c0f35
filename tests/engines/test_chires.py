"""The reader of chires.dat, on published output and on damaged files."""

import random
from pathlib import Path

import numpy as np
import pytest

from hpc_lens.engines.lenstool.chires import Unreadable, parse_chires


def places_in(text):
    rows = [line.split() for line in text.splitlines()[2:]]
    names = [row[1] for row in rows if len(row) == 13 and row[10] != "N/A"]
    return {name: index for index, name in enumerate(names)}


@pytest.mark.parametrize(("cluster", "chi2"), [("a370", 617.82), ("macs1149", 327.74)])
def test_later_versions_output(shared, cluster, chi2):
    text = (shared / "clusters" / cluster / "chires.dat").read_text()
    places = places_in(text)
    residuals = parse_chires(text, places, len(places))
    assert residuals.chi2.sum() == pytest.approx(chi2, abs=0.1)
    assert (residuals.offset**2).sum() / 0.5**2 == pytest.approx(chi2, rel=0.005)
    assert not residuals.lost.any()


def test_published_draws_lose_the_images_of_source_16(shared):
    for row in range(10):
        path = shared / "clusters/bayeslens-test/lenstool-6.8.1" / f"row{row}.chires.dat"
        places = places_in(path.read_text())
        lost = parse_chires(path.read_text(), places, len(places)).lost
        expected = {"16"} if row in (6, 8) else set()
        assert {name[:-1] for name, index in places.items() if lost[index]} == expected


def damaged(text, rng):
    words = [
        "nan",
        "inf",
        "-1",
        "1e999",
        "N/A",
        "nwarn",
        "\n",
        " ",
        "\nchimul",
        "\nchil ",
        "\0",
        "",
    ]
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        piece = rng.choice([rng.choice(words), text[rng.randrange(len(text) + 1) :][:90]])
        text = text[:start] + piece + text[start + rng.choice([0, 1, 5, 90, 2000]) :]
    return text


def fuzz(rounds, seed):
    """Damage is refused, or else leaves the total as it was."""
    rng = random.Random(seed)
    texts = [path.read_text() for path in sorted(Path(__file__).parent.glob("recorded/*.dat"))]
    for _ in range(rounds):
        text = rng.choice(texts)
        places, points = places_in(text), int("\nchil " in text)
        try:
            residuals = parse_chires(damaged(text, rng), places, len(places), points)
        except Unreadable:
            continue
        assert np.isfinite(residuals.offset).all() and np.isfinite(residuals.critical_chi2)
        clean = parse_chires(text, places, len(places), points)
        assert residuals.chi2.sum() == pytest.approx(clean.chi2.sum(), abs=0.2)


def test_damage_is_never_another_error_or_another_score():
    fuzz(5000, seed=0)
