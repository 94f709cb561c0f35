"""Readers and writers between users' files and cluster models."""

from pathlib import Path
from typing import TYPE_CHECKING

from hpc_lens.runtime.inputs import guarded
from hpc_lens.runtime.output import AnyPath

if TYPE_CHECKING:
    from hpc_lens.cluster.model import ClusterModel


@guarded
def load_cluster(
    path: AnyPath,
    *,
    images: AnyPath | None = None,
    error: float | None = None,
    source: str | None = None,
) -> ClusterModel:
    """Like `load_model`, but a shear field is refused."""
    from hpc_lens.cluster.formats.dispatch import read_draft

    draft = read_draft(Path(path))
    draft.override(images, error, source)
    return draft.finish()


@guarded
def write_model(model: ClusterModel, path: AnyPath, force: bool = False) -> list[Path]:
    """Write NAME.toml, and its catalogues beside it as NAME-*.ecsv. Return the files' paths."""
    from hpc_lens.cluster.formats.modelfile import writer

    return writer.write_model(model, path, force)
