"""Does a converged run hold every mode, in its right share, and the right ln Z?

    python benchmarks/modes.py FOLDER [small] [mocks] [--seed FIRST] [--count N]

`small` fits the cases and lenses of two to four parameters, and compares them with a grid. `mocks`
fits wrong-model clusters with and without model error. Each fit has one core. FOLDER keeps the
scores, so the command resumes, and several copies may share it.
"""

import argparse
import json
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import SHARED, show

import hpc_lens
from hpc_lens.cluster.priors import Prior
from hpc_lens.errors import InputError

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
import small_lenses
import wrong_clusters

SEEDS = 8  # for each small lens
LEAST_POINTS = 1000  # effective ones of a grid, or it is no truth and the lens is passed over


def fit(model, seed, patience, **options):
    with TemporaryDirectory() as folder:
        started, options = time.process_time(), options | {"max_time": patience, "quiet": True}
        try:
            run = hpc_lens.sample(model, Path(folder, "run.h5"), seed=seed, workers=1, **options)
        except InputError as error:
            return {"converged": False, "refused": str(error)}, None
        found = {"converged": run.converged, "seconds": time.process_time() - started}
        found |= {key: float(run.results.get(key, np.nan)) for key in ("ln_z", "ln_z_error")}
        return found, run.chain(flat=True) if run.converged else None


def beside_grid(model, first):
    truth, scores = small_lenses.truth(model), []
    for seed in range(first, first + SEEDS) if truth.effective > LEAST_POINTS else ():
        found, draws = fit(model, seed, 60)
        if draws is not None:
            found |= {"gap": truth.gap(draws), "miss": found["ln_z"] - truth.ln_z}
        scores.append(found)
    return scores


def claimed(path, work, *arguments):
    """Unless another copy has claimed it. Delete an empty file to try that one again."""
    with suppress(FileExistsError), path.open("x") as file:
        file.write(json.dumps(work(*arguments)))


def scores_in(folder, pattern):
    texts = {path.stem: path.read_text() for path in sorted(folder.glob(pattern))}
    return {name: json.loads(text) for name, text in texts.items() if text}


def small(folder, first, count=9):
    for name in ("wrong-mode", "thin-ridge"):
        model = replace(hpc_lens.load_model(SHARED / f"cases/{name}/model.toml"), model_error="off")
        claimed(folder / f"small-{name}.json", beside_grid, model, first)
    for seed in range(first, first + count):
        for kind in small_lenses.KINDS:
            model = small_lenses.lens(kind, seed)
            claimed(folder / f"small-{kind}-{seed}.json", beside_grid, model, first)
    lenses = scores_in(folder, "small-*")
    runs = [run | {"lens": name} for name, own in lenses.items() for run in own]
    done = [run for run in runs if run["converged"]]
    show("lenses; those without a good grid", f"{len(lenses)}; {list(lenses.values()).count([])}")
    show("runs that converge", f"{len(done)} of {len(runs)}")
    gaps, misses = np.abs([(run["gap"], run["miss"]) for run in done]).T
    show("the largest error of a share; of ln Z", f"{gaps.max():.3f}; {misses.max():.2f}")
    show(
        "CPU seconds: median, most", np.percentile([r["seconds"] for r in done], [50, 100]).round(1)
    )
    ratios = []
    for name in lenses:
        own = np.array([(r["ln_z"], r["ln_z_error"]) for r in done if r["lens"] == name])
        ratios += [own[:, 0].var(ddof=1) / np.mean(own[:, 1] ** 2)] if len(own) > 2 else []
    show("scatter of ln Z over its error: 16, 50, 84%", np.percentile(ratios, [16, 50, 84]) ** 0.5)
    for run in runs:
        if not (run["converged"] and run["gap"] < 0.1 and abs(run["miss"]) < 0.5):
            print(run)


def wrong_model(kind, seed, model_error):
    with TemporaryDirectory() as folder:
        wrong_clusters.write(kind, seed, Path(folder))
        model = hpc_lens.load_model(Path(folder, "model.toml"))
        if not model_error:  # as a careful user would
            model = replace(model, extra_error=Prior("uniform", 0.0, 2.0))
        return fit(model, 1, 300, model_error=model_error)[0]


def mocks(folder, first, count=10):
    kinds = [kind for kind in wrong_clusters.KINDS if kind != "right"]
    for seed in range(first, first + count):
        for kind in kinds:
            for label, model_error in (("without", False), ("with", True)):
                claimed(
                    folder / f"{label}-{kind}-{seed}.json", wrong_model, kind, seed, model_error
                )
    for label in ("without", "with"):
        runs = scores_in(folder, f"{label}-*")
        seconds = [run["seconds"] for run in runs.values() if run["converged"]]
        show(f"{label} model error: converged", f"{len(seconds)} of {len(runs)}")
        show("  CPU seconds: median, most", np.percentile(seconds, [50, 100]).round(1))
        for name, run in runs.items():
            if not run["converged"]:
                print(name, run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["small", "mocks"])
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--count", type=int, nargs=1, default=[], help="of each kind")
    asked = parser.parse_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", hpc_lens.ConvergenceWarning)
    for part in asked.parts:
        {"small": small, "mocks": mocks}[part](asked.folder, asked.seed, *asked.count)
