"""Magnifications and source positions of objects on the sky."""

import numpy as np
from astropy.table import Table
from scipy.special import ndtr, ndtri

from hpc_lens.arrays import Floats
from hpc_lens.cluster.model import HIGHEST_REDSHIFT
from hpc_lens.cluster.products.ensemble import Ensemble, Origin, ensemble, intervals
from hpc_lens.cluster.products.targets import (
    Catalogue,
    Targets,
    add_intervals,
    as_targets,
    sky_columns,
)
from hpc_lens.lensing.optics import Distortion
from hpc_lens.runtime.inputs import guarded

COLUMNS = {
    "magnification": "",
    "convergence": "",
    "shear": "",
    "source_x": "arcsec",
    "source_y": "arcsec",
}
BATCH = 1000  # objects in a task


@guarded
def predict_objects(
    origin: Origin,
    objects: Catalogue,
    *,
    z: float | None = None,
    draws: int | None = None,
    workers: int | None = None,
    quiet: bool = True,
) -> Table:
    """A row for each object. `z` stands in for the redshifts that the catalogue lacks."""
    models = ensemble(origin, draws)
    reference = models.model.reference
    targets = as_targets(objects, reference, z)
    tasks = [targets.take(slice(at, at + BATCH)) for at in range(0, len(targets.ids), BATCH)]
    parts = models.each(_describe, tasks, "objects", workers, quiet)
    *summaries, parity = np.concatenate(list(parts), axis=2).swapaxes(0, 1)

    table = Table({"id": targets.ids, "z": targets.z})
    table.update(sky_columns(targets.x, targets.y, reference))
    table["parity"] = parity[0].astype(int)
    for (name, unit), summary in zip(COLUMNS.items(), summaries, strict=True):
        add_intervals(table, name, summary, unit)
    table.update(sky_columns(summaries[-2][0], summaries[-1][0], reference, "source_"))
    table.meta = models.meta
    if not len(models.draws):
        table.meta["comments"] += targets.unused_errors("intervals need the draws of a run")
    return table


def _redshifts(targets: Targets, models: int) -> Floats:
    """(models, objects). The draws take evenly spaced quantiles of each Gaussian, cut at zero."""
    levels = (np.random.default_rng(0).permutation(models - 1)[:, None] + 0.5) / max(models - 1, 1)
    above = ndtr(targets.z / np.maximum(targets.z_error, 1e-30))
    drawn = targets.z - targets.z_error * ndtri(levels * above)
    return np.vstack([targets.z, drawn.clip(max=HIGHEST_REDSHIFT)])


def _describe(models: Ensemble, targets: Targets) -> Floats:
    values = np.empty((len(models), len(COLUMNS) + 1, len(targets.ids)))
    for index, (row, z) in enumerate(zip(values, _redshifts(targets, len(models)), strict=True)):
        rays = models.optics(index).rays(targets.x, targets.y, z)
        local = Distortion(rays[2:])
        row[:3] = local.magnification(), local.convergence(), local.shear()
        row[3:] = *rays[:2], np.sign(local.determinant())
    return intervals(values)
