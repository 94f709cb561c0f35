"""A catalogue of galaxy shapes, checked, divided into bins and gridded."""

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.io.columns import Column, Table
from hpc_lens.io.table import read_table
from hpc_lens.io.text import listing
from hpc_lens.io.tomlfile import Document
from hpc_lens.shear import projection, screening
from hpc_lens.shear.formats.schema import Shear
from hpc_lens.shear.formats.source import Gridded, blaming, debiased, per_bin, sky_coordinates
from hpc_lens.shear.model import MAX_REDSHIFT
from hpc_lens.shear.projection import Galaxies, chunks

MAX_GALAXIES = 100_000_000
MAX_ELLIPTICITY = 5.0
"""Some estimators exceed 1. Flags such as -9.99 exceed this."""
REDSHIFT_STEP = 0.02

COLUMNS = (
    Column("ra", ("alpha_j2000", "raj2000", "ra_gal", "i_ra", "alpha"), "ra", "deg"),
    Column(
        "dec", ("delta_j2000", "dej2000", "decj2000", "dec_gal", "i_dec", "delta"), "dec", "deg"
    ),
    Column("e1", ("g1", "gamma1", "shear1")),
    Column("e2", ("g2", "gamma2", "shear2")),
    Column("weight", ("w", "weights", "wt"), required=False),
    Column("z", ("z_phot", "photo_z", "z_b", "redshift")),
    Column("bias"),
)


def grid_catalogue(document: Document, spec: Shear, padding: float) -> Gridded:
    table = _read(document, spec)
    weight = _check(table)
    bins = _assign_bins(table, spec, weight > 0)
    slices = len(spec.z_edges) - 1 if spec.z_edges else 1
    count = slices * spec.subsamples
    members = np.bincount(bins + 1, minlength=count + 1)[1:]
    if not members.all():
        place = document.place("shear", "z_edges" if spec.z_edges else "catalogue")
        raise place.error(f"no galaxy with a weight falls in bin {members.argmin() + 1}")
    notes = _notes(table, members, int(np.sum(weight == 0)))

    columns = {**table.columns, "weight": weight, "bin": bins}
    table.columns.clear()
    del weight, bins
    if members.sum() < len(columns["bin"]):
        used = columns["bin"] >= 0
        for name in columns:  # one at a time, to hold one copy of the catalogue
            columns[name] = columns[name][used]
    galaxies, centre = _flatten(columns, spec)
    source = document.place("shear", "catalogue")
    if not min(np.ptp(galaxies.x), np.ptp(galaxies.y)) > 1e-3:
        raise source.error("the galaxies cover no area")
    with blaming(source):
        parts = chunks(int(members.sum()))
        radius = max(np.hypot(galaxies.x[p], galaxies.y[p]).max() for p in parts)
        screening.check_radius(projection.angle_from_centre(radius))
    spread = None
    if spec.shape_noise is not None:
        spread = per_bin(document, "shape_noise", spec.shape_noise, slices).repeat(spec.subsamples)
    with blaming(document.place("shear", "pixel") if spec.pixel else source):
        pixel = spec.pixel or projection.default_pixel(galaxies)
        frame = projection.frame_around(galaxies, centre, pixel)
        screening.check_size(count, frame.shape, padding)
        shear, noise = projection.grid_galaxies(galaxies, frame, count, spread)

    # Each bin's mean bias, since one galaxy's is too noisy to divide by.
    bias = per_bin(document, "bias", spec.bias, slices).repeat(spec.subsamples)
    if "bias" in columns:
        weighted = np.bincount(galaxies.bin, galaxies.weight * columns["bias"])
        bias = (1 + bias) * (1 + weighted / np.bincount(galaxies.bin, galaxies.weight)) - 1
        if not ((bias > -1) & (bias < 2)).all():
            cause = f"this column's mean is {bias[np.abs(bias).argmax()]:.3g}, which is no bias m"
            raise document.place("shear", "columns", "bias").error(cause)
    if bias.any():
        notes.append("Divided by 1 + m, with m = " + ", ".join(f"{m:.4f}" for m in bias) + ".")
    redshifts = _histograms(columns["z"], galaxies, count) if spec.z_edges else (None, None)
    header = sky_coordinates(frame).to_header_string()
    return Gridded(*debiased(shear, noise, bias), pixel, header, notes, *redshifts)


def _read(document: Document, spec: Shear) -> Table:
    """The columns that this model uses, under our names for them."""
    unused = {"weight": not spec.weights, "z": not spec.z_edges, "bias": not spec.columns.bias}
    columns = {}
    for usual in COLUMNS:
        name, given = usual.name, getattr(spec.columns, usual.name)
        if given and unused.get(name):
            needs = "z_edges are given" if name == "z" else "weights = true"
            raise document.place("shear", "columns", name).error(f"{name} is used only if {needs}")
        if not unused.get(name):
            columns[name] = Column(given, (), usual.kind, usual.unit) if given else usual
    if len({column.name.lower() for column in columns.values()}) < len(columns):
        raise document.place("shear", "columns").error("one column is given two meanings")
    path = document.place("shear", "catalogue").file(spec.catalogue or "")
    table = read_table(path, list(columns.values()), max_rows=MAX_GALAXIES)
    table.columns = {name: table[c.name] for name, c in columns.items() if c.name in table}
    return table


def _check(table: Table) -> Floats:
    """Refuse faulty rows, unless their weight is zero. Returns the weights."""
    weight = table.finite("weight") if "weight" in table else np.ones(len(table))
    table.refuse(weight < 0, "the weight is negative")
    used = weight > 0
    limits = {"ra": 360, "dec": 90, "e1": MAX_ELLIPTICITY, "e2": MAX_ELLIPTICITY, "bias": 100}
    for name, limit in limits.items():
        if name in table:
            cause = f"{name} is missing, or beyond +-{limit:g}; remove the row or give it weight 0"
            table.refuse(used & ~(np.abs(table[name]) <= limit), cause)
    return weight


def _assign_bins(table: Table, spec: Shear, used: Bools) -> Ints:
    """Each row's bin, or -1. A galaxy's subsample follows from its own values, not its row."""
    bins = np.full(len(table), -1)
    marks = np.arange(len(table), dtype=np.uint64)
    edges = spec.z_edges or []
    for part in chunks(len(table)):
        rows = part.start + np.flatnonzero(used[part])
        marks[rows] = _fingerprints(*(table[name][rows] for name in ("ra", "dec", "e1", "e2")))
        slices = np.digitize(table["z"][rows], edges) - 1 if edges else np.zeros(len(rows), int)
        subsamples = (marks[rows] >> np.uint64(33)).astype(int) % spec.subsamples
        inside = (slices >= 0) & (slices < max(len(edges) - 1, 1))
        bins[rows] = np.where(inside, slices * spec.subsamples + subsamples, -1)
    ordered = np.sort(marks)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        cause = (
            f"this galaxy is listed twice ({len(repeated):,} rows repeat an earlier one), "
            "which would turn its noise into signal"
        )
        raise table.error(int(np.flatnonzero(marks == repeated[0])[1]), cause)
    return bins


def _fingerprints(ra: Floats, dec: Floats, e1: Floats, e2: Floats) -> np.ndarray:
    """64 well-mixed bits of each galaxy's position, to 0.004 arcsec, and shape."""
    marks = np.zeros(len(ra), dtype=np.uint64)
    for values in (ra % 360 * 1e6, (dec + 90) * 1e6, (e1 + 10) * 1e4, (e2 + 10) * 1e4):
        marks = (marks ^ np.rint(values).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        marks ^= marks >> np.uint64(29)
    return marks


def _flatten(columns: dict[str, np.ndarray], spec: Shear) -> tuple[Galaxies, tuple[float, float]]:
    """Project the galaxies, in place."""
    ra, dec, e1, e2 = (columns[name] for name in ("ra", "dec", "e1", "e2"))
    centre = projection.field_centre(ra, dec)
    sign1, sign2 = (-1 if flip else 1 for flip in (spec.flip_e1, spec.flip_e2))
    for part in chunks(len(ra)):
        ra[part], dec[part], turn = projection.project(ra[part], dec[part], centre)
        turned = (sign1 * e1[part] + 1j * sign2 * e2[part]) * turn
        e1[part], e2[part] = turned.real, turned.imag
    return Galaxies(ra, dec, e1, e2, columns["weight"], columns["bin"]), centre


def _histograms(z: Floats, galaxies: Galaxies, bins: int) -> tuple[Floats, Floats]:
    steps = int(min(z.max(), MAX_REDSHIFT) / REDSHIFT_STEP) + 3
    cell = galaxies.bin * steps + np.clip(np.rint(z / REDSHIFT_STEP), 1, steps - 2).astype(int)
    counts = np.bincount(cell, galaxies.weight, bins * steps).reshape(bins, steps)
    return np.arange(steps, dtype=np.float64) * REDSHIFT_STEP, counts.astype(np.float64)


def _notes(table: Table, members: Ints, unweighted: int) -> list[str]:
    counts = " + ".join(f"{count:,}" for count in members)
    weighting = "weighted" if "weight" in table else "all of equal weight"
    notes = [f"{table.path.name}: {counts} galaxies, {weighting}."]
    if left := len(table) - members.sum():
        notes.append(
            f"Left out: {unweighted:,} of weight zero, and {left - unweighted:,} whose redshift "
            "is missing or outside the bins."
        )
    if table.ignored:
        notes.append(f"Columns not used: {listing(table.ignored)}.")
    return notes
