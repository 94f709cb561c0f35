"""A shear model and its run, as tables and as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.errors import InputError
from hpc_lens.products.run import Run
from hpc_lens.shear.bands import Bands, covered_bands, lay_out
from hpc_lens.shear.model import ARCMIN, ShearModel

if TYPE_CHECKING:
    from astropy.table import Table

    from hpc_lens.shear.nulls import NullTest

QUANTILES = {"p2.5": 2.5, "p16": 16, "median": 50, "p84": 84, "p97.5": 97.5, "upper_95": 95}
VALUES_AT_ONCE = 1 << 23
LISTED_BANDS = 40
SIGNIFICANT, UNLIKELY = 3.0, 0.005
"""The standard deviations and p-value at which a null test fails."""
SECONDS_PER_CELL = 4e-8
"""Of one sweep, for each padded pixel of each field, on a current core."""

COLUMNS = {
    "spectrum": "EE, BB or EB",
    "bin1": "Redshift bin of the first field",
    "bin2": "Redshift bin of the second field",
    "band": "Band number",
    "ell": "Multipole at which C_ell equals the band power",
    "ell_min": "Lower edge",
    "ell_max": "Upper edge",
    "mean": "Posterior mean of C_ell",
    "sd": "Posterior standard deviation",
    **{name: f"Posterior percentile {level:g}" for name, level in QUANTILES.items()},
    "noise": "Mean shape-noise level",
    "leakage": "B power that aliasing makes of the E power",
}


def shear_model(run: Run) -> ShearModel:
    if run.kind != "shear":
        raise InputError("this is a run of a cluster, not of a shear field", run.path)
    return cast(ShearModel, run.model)


def noise_levels(model: ShearModel) -> Floats:
    """Each bin's white-noise spectrum, at the mean depth of its observed pixels."""
    depth = (1 / model.noise).sum(axis=(1, 2)) / np.isfinite(model.noise).sum(axis=(1, 2))
    return (model.pixel * ARCMIN) ** 2 / depth


def band_draws(run: Run, bands: Bands) -> Floats:
    """(draws, band powers). A theory gives those that it covers, and the rest are NaN."""
    run.require_steps()
    theory = shear_model(run).theory
    thin = -(-run.steps * run.walkers * len(bands.names) // VALUES_AT_ONCE)
    draws = run.chain(thin=thin, flat=True)
    if theory is None:
        return draws
    from hpc_lens.shear.emulator import restore

    covered = np.arange(len(bands.counts))[bands.reported][covered_bands(theory, bands)]
    powers = np.full((len(bands.counts), 2 * bands.bins, 2 * bands.bins), np.nan)
    rows = []
    for e_modes in restore(theory, run.results)(draws[:: -(-len(draws) // 2000)]):
        powers[covered] = bands.with_leakage(e_modes, covered)
        rows.append(bands.pack(powers))
    return np.array(rows)


def band_columns(run: Run) -> dict[str, np.ndarray]:
    """The columns of `band_table`."""
    model = shear_model(run)
    bands = lay_out(model)[1]
    draws, count = band_draws(run, bands), len(bands.edges) - 1
    kind, first, second = (np.repeat(part, count) for part in zip(*bands.spectra, strict=True))
    band = np.tile(np.arange(count), len(bands.spectra))
    columns = {"spectrum": kind, "bin1": first, "bin2": second, "band": band + 1}
    columns["ell"] = bands.ell[bands.reported][band]
    columns["ell_min"], columns["ell_max"] = bands.edges[band], bands.edges[band + 1]
    columns["mean"], columns["sd"] = draws.mean(axis=0), draws.std(axis=0)
    columns |= zip(QUANTILES, np.percentile(draws, list(QUANTILES.values()), axis=0), strict=True)
    # Like the band powers, the noise is divided by the pixel window.
    level = noise_levels(model)[first - 1] / bands.mean(bands.shape)[bands.reported][band]
    columns["noise"] = np.where((first == second) & (kind != "EB"), level, 0.0)
    columns["leakage"] = np.zeros(len(kind))
    if (kind == "BB").any():
        fraction = bands.leakage[bands.reported][band[kind == "BB"]]
        columns["leakage"][kind == "BB"] = fraction * columns["median"][kind == "EE"]
    for column, prefix in (("truth", ""), ("realised", "realised.")):
        if all(prefix + name in run.truth for name in bands.names):
            columns[column] = np.array([run.truth[prefix + name] for name in bands.names])
    shown = (kind == "EE") & np.isfinite(columns["mean"]) if model.theory else slice(None)
    return {name: values[shown] for name, values in columns.items()}


def band_table(run: Run) -> "Table":
    """A row for each band of each spectrum. For a cosmology, the E spectra that it predicts."""
    from astropy.table import Table

    return Table(band_columns(run), descriptions=COLUMNS)


def null_tests(run: Run) -> dict[str, "NullTest"]:
    """The tests for E power (`EE`), for B power (`BB`) and for parity violation (`EB`)."""
    from hpc_lens.shear.nulls import KINDS, NullTest, run_null_tests

    model = shear_model(run)
    if model.draws is not None:
        return {}
    run.require_steps()
    rows = run.results.get("null_tests")
    if rows is None:
        rows = run_null_tests(model, run.draws(200), run.results, run.settings.seed or 0)
    return {kind: NullTest(*row) for kind, row in zip(KINDS, rows.tolist(), strict=True)}


def null_verdicts(tests: dict[str, "NullTest"]) -> Iterator[str]:
    for kind, test in tests.items():
        if kind == "EE":
            found = "detected" if test.amplitude > SIGNIFICANT else "not detected"
            yield f"E-mode power is {found}: {test.amplitude:.1f} sigma above the noise."
        else:
            null = abs(test.amplitude) < SIGNIFICANT and test.p_value > UNLIKELY
            yield (
                f"{'B-mode' if kind == 'BB' else 'EB'} power is {'' if null else 'NOT '}consistent "
                f"with zero: amplitude {test.amplitude:+.1f} sigma; chi2 {test.chi2:.1f} for "
                f"{test.band_powers:.0f} band powers, p = {test.p_value:.2g}."
            )


def summary_lines(run: Run) -> list[str]:
    """The null tests of a finished run, and each bin's E spectrum with its limit on B."""
    model = shear_model(run)
    lines = list(null_verdicts(null_tests(run))) if "null_tests" in run.results else []
    if model.theory:
        return lines if model.draws is None else ["Fitted to an earlier run's band powers."]
    if sum(name.startswith("EE.1.1.") for name in run.names) > LISTED_BANDS:
        return lines
    c = band_columns(run)
    for number in range(1, model.bins + 1):
        auto = (c["bin1"] == number) & (c["bin2"] == number)
        e, b = (np.flatnonzero(auto & (c["spectrum"] == kind)) for kind in ("EE", "BB"))
        heads = "ell", "EE median", "68% from", "to", "noise", *["BB < (95%)"] * bool(len(b))
        lines += ["", f"Bin {number}", "".join(f"{head:>12}" for head in heads)]
        for place, row in enumerate(e):
            values = [c[key][row] for key in ("median", "p16", "p84", "noise")]
            values += [c["upper_95"][b[place]]] if len(b) else []
            lines.append(f"{c['ell'][row]:12.0f}" + "".join(f"{value:12.2e}" for value in values))
    return lines


def describe(model: ShearModel) -> list[str]:
    """What `check` prints."""
    return [*model_lines(model), _cost(model), *(f"Warning: {text}" for text in model.warnings)]


def model_lines(model: ShearModel) -> Iterator[str]:
    grid, bands = lay_out(model)
    (ny, nx), spectra, seen = grid.data_shape, model.spectra, np.isfinite(model.noise)
    padded = "padded to {1} x {0}".format(*grid.shape) if spectra.padding else "taken as periodic"
    yield (
        f"Shear field: {model.bins} bin{'s' * (model.bins > 1)} of {nx} x {ny} pixels of "
        f"{model.pixel:.4g} arcmin ({nx * model.pixel / 60:.3g} x {ny * model.pixel / 60:.3g} "
        f"degrees), {1 - seen.mean():.0%} masked, {padded}."
    )
    yield from model.notes
    levels = ", ".join(f"{level:.3g}" for level in noise_levels(model))
    yield f"Noise level of C_ell: {levels}."
    count = len(bands.edges) - 1
    fewer = f" (the grid has too few modes for {spectra.bands})"
    yield (
        f"{count} band{'s' * (count > 1)}{fewer * (not spectra.edges and count < spectra.bands)} "
        f"from ell = {bands.edges[0]:.0f} to {bands.edges[-1]:.0f}"
        + ("." if model.theory else f", with {len(bands.names):,} band powers.")
    )
    if theory := model.theory:
        used = np.flatnonzero(covered_bands(theory, bands))
        free = (f"{name} from {low:g} to {high:g}" for name, (low, high) in theory.free.items())
        yield f"Cosmology, fitted to bands {used[0] + 1} to {used[-1] + 1}: {', '.join(free)}."
        yield f"Fixed: {', '.join(f'{name} = {value:g}' for name, value in theory.fixed.items())}."
        yield f"Transfer function {theory.transfer}; {theory.alignments} alignments."
    else:
        prior = "in every matrix element" if spectra.prior == "flat" else "in the auto-powers"
        modes = "E modes only" if spectra.modes == "E" else "E, B and EB spectra"
        yield f"{modes}, under a prior that is flat {prior}."


def _cost(model: ShearModel) -> str:
    grid, bands = lay_out(model)
    sweep = SECONDS_PER_CELL * 2 * model.bins * grid.ell.size
    sweep += 6e-7 * len(bands.counts) * len(bands.rows) * max(1, model.bins / 2)
    weight = (model.noise.min(axis=(1, 2), keepdims=True) / model.noise).sum(axis=(1, 2)).min()
    sweeps = (15_000 if model.spectra.padding else 8000) * grid.ell.size / weight
    return (
        f"Cost: about {1000 * sweep:.2g} ms a sweep, and roughly "
        f"{max(sweep * sweeps / 60, 0.1):.1f} core-minutes to converge."
    )
