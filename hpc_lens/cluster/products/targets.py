"""What predictions are made for, and the table columns that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from astropy.table import Table

from hpc_lens.arrays import Floats
from hpc_lens.cluster.formats.catalogues import read_objects
from hpc_lens.cluster.model import HIGHEST_REDSHIFT, ClusterModel
from hpc_lens.cluster.products.ensemble import PERCENTILES
from hpc_lens.errors import InputError
from hpc_lens.io.sky import Reference, to_sky
from hpc_lens.runtime.output import AnyPath

USUAL_ERROR = 0.5  # arcsec, for a model with no images of its own


class Targets(NamedTuple):
    """Named points, in arcsec from the model's reference point, and their redshifts."""

    ids: Sequence[str]
    x: Floats
    y: Floats
    z: Floats
    z_error: Floats | float = 0.0
    """Gaussian."""

    def take(self, rows: slice) -> Targets:
        errors = np.broadcast_to(self.z_error, len(self.ids))
        return Targets(self.ids[rows], self.x[rows], self.y[rows], self.z[rows], errors[rows])

    def unused_errors(self, cause: str) -> list[str]:
        return [f"z_error is not used: {cause}"] * bool(np.any(self.z_error))


Catalogue = Targets | AnyPath


def as_targets(catalogue: Catalogue, reference: Reference, z: float | None = None) -> Targets:
    """Read and check a catalogue. `z` stands in for the redshifts that it lacks."""
    if isinstance(catalogue, Targets):
        ids, table = [str(name) for name in catalogue.ids], None
        if not ids or any(np.shape(a) not in ((), (1,), (len(ids),)) for a in catalogue[1:]):
            raise InputError("targets need one id or more, and an x, a y and a z for each")
        x, y, own, error = (np.broadcast_to(np.asarray(a, float), len(ids)) for a in catalogue[1:])
    else:
        ids, x, y, own, table = read_objects(catalogue, reference)
        error = table.get("z_error", 0.0)
    if z is not None and not np.isnan(own).any():
        cause = "--z stands in for missing redshifts, and every row here has its own"
        raise InputError(cause, None if table is None else table.path)
    own = np.where(np.isnan(own), np.nan if z is None else z, own)
    for bad, cause in (
        (np.isnan(own), "there is no redshift; add a column z, or give one for all with --z"),
        ((own <= 0) | (own > HIGHEST_REDSHIFT), f"z must lie between 0 and {HIGHEST_REDSHIFT:g}"),
        (~((error >= 0) & (error < HIGHEST_REDSHIFT)), "z_error must be zero or a positive number"),
        (~np.isfinite(x + y), "the position is not a number"),
    ):
        if table is not None:
            table.refuse(bad, cause)
        elif bad.any():
            raise InputError(f"{ids[bad.argmax()]}: {cause}")
    return Targets(ids, x, y, own, error)


def sky_columns(x: Floats, y: Floats, reference: Reference, prefix: str = "") -> Table:
    names = [f"{prefix}ra", f"{prefix}dec"]
    return Table(to_sky(x, y, reference), names=names, units=["deg", "deg"])


def add_intervals(table: Table, name: str, summary: Floats, unit: str = "") -> None:
    """Add the result of `intervals` as the columns NAME, NAME_p16, NAME_p50 and NAME_p84."""
    for suffix, column in zip(["", *(f"_p{p}" for p in PERCENTILES)], summary, strict=False):
        table[name + suffix] = column
        table[name + suffix].unit = unit or None


def position_error(model: ClusterModel, given: float | None) -> float:
    """The error in arcsec that was given, or else the median of the model's images."""
    if given is None:
        own = [(i.error_a * i.error_b) ** 0.5 for i in model.images]
        return float(np.median(own or USUAL_ERROR))
    if not 0 < given < np.inf:
        raise InputError(f"the position error must be a positive number, not {given:g}")
    return given


def as_text(table: Table) -> str:
    """A prediction's main columns, with each 68% interval beside its best fit."""
    hidden = {"source_x", "source_y"} | (
        {"observed", "parity"} if "type" in table.colnames else set()
    )
    shown = [name for name in table.colnames if name not in hidden and name[-4:-2] != "_p"]
    brief = Table(table[shown], masked=True)
    for name in brief.colnames:
        if brief[name].dtype.kind == "f":
            style = (
                ".6f" if brief[name].unit == "deg" else ".3g" if name == "magnification" else ".2f"
            )
            brief[name].format, brief[name].mask = style, np.isnan(table[name])
            if name in ("z", "magnification", "delay") and f"{name}_p16" in table.colnames:
                ends = zip(table[f"{name}_p16"], table[f"{name}_p84"], strict=True)
                column = [f"{low:{style}} to {high:{style}}" for low, high in ends]
                brief.add_column(column, brief.colnames.index(name) + 1, f"{name} 68%")
    return "\n".join(brief.pformat())
