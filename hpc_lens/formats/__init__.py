"""Readers and writers between users' files and models."""

from __future__ import annotations

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpc_lens.cluster.model import ClusterModel


def load_model(
    path: str | PathLike[str],
    *,
    images: str | PathLike[str] | None = None,
    error: float | None = None,
    source: str | None = None,
) -> ClusterModel:
    """Read and validate a TOML model, a BayesLens input file or a LENSTOOL .par file.

    `images` replaces a cluster's image catalogue, `error` its position errors in arcsec, and
    `source` its way of placing the sources. LENSTOOL's best.par states none of the three.
    """
    from hpc_lens.formats.bayeslens import is_bayeslens, read_bayeslens
    from hpc_lens.formats.par import read_par
    from hpc_lens.formats.text import read_text

    path = Path(path)
    text = read_text(path)
    draft = (read_bayeslens if is_bayeslens(text) else read_par)(path, text)
    if images is not None:
        draft.images = replace(draft.images, path=images)
    if error is not None:
        draft.images = replace(draft.images, errors=error)
    if source is not None:
        draft.source = source
    return draft.finish()
