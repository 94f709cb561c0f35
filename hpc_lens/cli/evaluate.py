"""`hpc-lens evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hpc_lens.cli import options

Images = Annotated[
    Path | None, typer.Option(metavar="FILE", help="An image catalogue, in place of the model's.")
]
Error = Annotated[
    float | None, typer.Option(metavar="ARCSEC", help="One position error for every image.")
]
Source = Annotated[
    str | None, typer.Option(metavar="MODE", help="barycentre, weighted or marginalised.")
]


def evaluate(
    model: options.ModelFile,
    images: Images = None,
    error: Error = None,
    source: Source = None,
    engine: options.Engine = None,
    as_json: options.Json = False,
) -> None:
    """Score a cluster model at its starting values: chi2, ln L, rms and lost images."""
    from hpc_lens.products import evaluation

    found = evaluation.evaluate(
        model, images=images, error=error, source=source, engine=engine or "native"
    )
    print(json.dumps(found.as_json(), indent=2) if as_json else found)
