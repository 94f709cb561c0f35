"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelFile = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="A TOML model, a BayesLens input or a LENSTOOL .par."),
]
RunFile = Annotated[Path, typer.Argument(metavar="RUN.h5", help="The output of `run`.")]
Force = Annotated[bool, typer.Option("--force", help="Replace output that exists already.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1, help="Local processes. Default: every core. Under MPI, the launcher decides."
    ),
]
