"""What one call of LENSTOOL costs: its chi2, its start-up, and our own share.

python benchmarks/lenstool_calls.py [MODEL]
"""

import os
import resource
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_lens.cluster.layout import Layout
from hpc_lens.engines.lenstool import LenstoolEngine
from hpc_lens.engines.lenstool.engine import Scorer
from hpc_lens.engines.lenstool.program import ONE_ROW, PAR_FILE
from hpc_lens.engines.protocol import Scene, Setup
from hpc_lens.runtime.scratch import Scratch

PAPER = Path(__file__).parents[2] / "shared/clusters/bayeslens-paper/inputs_paper_priors.dat"
# The paper's fit. LENSTOOL takes three times as long over a model that fits badly.
TABLE_2 = 0.28, 289.9, 19.3, 3.91, -1.33, 0.16, 0.72, 19.77, 1079.0, 11.0


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def chi2_seconds(setup: Setup, scene: Scene, rows: int = 10, repeats: int = 3) -> float:
    """CPU seconds of LENSTOOL's own chi2, without its start-up.

    bayesChires scores the scene once, then up to `rows` times in another process, and the fastest
    of each is kept. Sources are barycentres, which every version has.
    """
    files = Scorer(replace(setup, source="barycentre")).files(scene)

    def seconds_and_scores(count: int) -> tuple[float, int]:
        with closing(Scratch()) as scratch:
            for name, text in {**files, "bayes.dat": ONE_ROW + "1 0 0\n" * (count - 1)}.items():
                (scratch.path / name).write_text(text)
            before = children_seconds()
            subprocess.run(
                ["bayesChires", PAR_FILE],
                cwd=scratch.path,
                env={**os.environ, "OMP_NUM_THREADS": "1"},
                capture_output=True,
                check=True,
            )
            # Its shuffle of the rows skips some, so count those that it scored.
            return children_seconds() - before, len(list(scratch.path.glob("chires/*")))

    trials = [(seconds_and_scores(1), seconds_and_scores(rows)) for _ in range(repeats)]
    once, often = np.min(trials, axis=0)
    return float((often[0] - once[0]) / (often[1] - once[1]))


def main() -> None:
    from hpc_lens import load_model

    layout = Layout(load_model(sys.argv[1] if len(sys.argv) > 1 else PAPER))
    start = layout.start.copy()
    if len(sys.argv) == 1:
        start[: len(TABLE_2)] = TABLE_2
    steps = 1 + 1e-4 * np.random.default_rng(0).normal(size=(60, len(layout.start)))
    scenes = [layout.scene(theta) for theta in start * steps]
    with closing(LenstoolEngine(layout.setup)) as engine:
        engine.evaluate(scenes[:1])
        before = np.array([time.process_time(), children_seconds(), time.perf_counter()])
        engine.evaluate(scenes)
        after = np.array([time.process_time(), children_seconds(), time.perf_counter()])
    ours, theirs, wall = 1e3 * (after - before) / len(scenes)
    print(f"{len(layout.setup.components)} potentials, {len(layout.setup.images)} images")
    print(f"LENSTOOL's chi2 alone      {1e3 * chi2_seconds(layout.setup, scenes[0]):7.2f} ms CPU")
    print(f"LENSTOOL with its start-up {theirs:7.2f} ms CPU")
    print(f"our own cost per call      {ours:7.2f} ms CPU   target: 1 ms or less")
    print(f"the whole call             {wall:7.2f} ms of wall time")


if __name__ == "__main__":
    main()
