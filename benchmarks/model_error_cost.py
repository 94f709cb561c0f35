"""What model error costs, and how well it predicts the published clusters' images.

    python benchmarks/model_error_cost.py FOLDER [published] [mock] [large]

`published` takes the runs that clusters.py left in FOLDER, and adds model error to each.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import SHARED, of_command, show

import hpc_lens
from hpc_lens.runs.run import Run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
import wrong_clusters

CLUSTERS = "as1063", "smacs0723", "a2744-as-published", "macs1149", "a370"
PAPER = SHARED / "clusters/bayeslens-paper/inputs_paper_priors.dat"


def with_error(path: Path) -> Run:
    run = hpc_lens.open_run(path)
    run.model = replace(run.model, model_error="added")
    started = time.perf_counter()
    verdict = f"converged {run.for_products.converged}"
    show(f"{path.stem}: added, {verdict}", f"{time.perf_counter() - started:.1f} s")
    return run


def published(folder: Path) -> None:
    ratios, chi2 = [], []
    for path in (folder / f"{name}-1.h5" for name in CLUSTERS):
        before = hpc_lens.validate(hpc_lens.open_run(path, model_error=False))
        after = hpc_lens.validate(with_error(path))
        for label, found in (("without", before), ("with", after)):
            covers = f"{found.cover68:.0%}, {found.cover95:.0%} of {len(found.images)}"
            show(f"  {label}, {found.systems} systems", f'{found.median_offset:.2f}"; {covers}')
        ratios.append(after.median_offset / before.median_offset)
        chi2 += [image["chi2"] for image in after.images]
    show("median miss, with over without", f"{np.exp(np.log(ratios).mean()):.2f}")
    show("pooled coverage", np.mean(np.c_[chi2] < -2 * np.log([0.32, 0.05]), axis=0).round(3))


def fit(model: Path, output: Path, *options: str) -> None:
    cost = of_command("hpc-lens", "run", str(model), "-o", str(output), "--seed", "1", *options)
    run = hpc_lens.open_run(output, model_error=False)
    title = f"{output.stem}, {len(run.model.images)} images, converged {run.converged}"
    show(title, f"{cost}; {run.checkpoint.seconds.get('finishing', 0):.1f} s of it finishing")


def mock(folder: Path) -> None:
    wrong_clusters.write("twisted", 200, folder, sources=30)
    fit(folder / "model.toml", folder / "mock.h5")
    show("  validate", of_command("hpc-lens", "validate", str(folder / "mock.h5")))
    for flag in ([], ["--no-model-error"]):
        fit(PAPER, folder / f"paper{''.join(flag)}.h5", *flag)
        maps = "maps", str(folder / "paper.h5"), "-o", str(folder / "maps"), "--force", *flag
        show("  maps", of_command("hpc-lens", *maps))


def large(folder: Path) -> None:
    wrong_clusters.write("twisted", 201, folder / "large", sources=220, members=250)
    fit(folder / "large/model.toml", folder / "large.h5", "--max-time", "20m")


if __name__ == "__main__":
    for part in sys.argv[2:] or ("published", "mock", "large"):
        with TemporaryDirectory() as temporary:
            globals()[part](Path(sys.argv[1] if part == "published" else temporary))
