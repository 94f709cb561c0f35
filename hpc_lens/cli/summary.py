"""`hpc-lens summary`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hpc_lens.cli import options


def summary(
    run_file: options.RunFile,
    as_json: options.Json = False,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A mock's truth.json, to show beside the fit."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every parameter, however many.")
    ] = False,
) -> None:
    """Show a run's convergence, parameters and warnings. It may still be running."""
    from hpc_lens.products.run import Run
    from hpc_lens.products.summary import read_truth, summary_text

    run = Run(run_file)
    found = run.summary(read_truth(truth) if truth else None)
    print(json.dumps(found, indent=2) if as_json else summary_text(run, found, everything))
