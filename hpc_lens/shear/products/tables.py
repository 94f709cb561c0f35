"""A shear run's band powers and null tests, as tables and as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.errors import InputError
from hpc_lens.runs.run import Run
from hpc_lens.sampling.diagnostics import PERCENTILES
from hpc_lens.shear.bands import KINDS, Bands, covered_bands, lay_out
from hpc_lens.shear.model import ShearModel
from hpc_lens.shear.products.description import noise_levels

if TYPE_CHECKING:
    from astropy.table import Table

    from hpc_lens.shear.nulls import NullTest

QUANTILES = PERCENTILES | {"upper_95": 95.0}
VALUES_AT_ONCE = 1 << 23
LISTED_BANDS = 40
SIGNIFICANT, UNLIKELY = 3.0, 0.005
"""The standard deviations and p-value at which a null test fails."""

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


def band_draws(run: Run, bands: Bands) -> Floats:
    """(draws, band powers). A theory gives those that it covers, and the rest are NaN."""
    run.require_steps()
    theory = shear_model(run).theory
    thin = -(-run.steps * run.walkers * len(bands.names) // VALUES_AT_ONCE)
    draws = run.chain(thin=thin, flat=True)
    if theory is None:
        return draws
    from hpc_lens.shear.emulator import restore

    covered = bands.among_all(covered_bands(theory, bands))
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


def band_table(run: Run) -> Table:
    """A row for each band of each spectrum. For a cosmology, the E spectra that it predicts."""
    from astropy.table import Table

    return Table(band_columns(run), descriptions=COLUMNS, meta={"title": "Band powers."})


def null_tests(run: Run) -> dict[str, NullTest]:
    """The tests for E power (`EE`), for B power (`BB`) and for parity violation (`EB`)."""
    from hpc_lens.shear.nulls import NullTest, run_null_tests

    model = shear_model(run)
    if model.draws is not None:
        return {}
    run.require_steps()
    rows = run.results.get("null_tests")
    if rows is None:
        rows = run_null_tests(model, run.draws(200), run.results, run.settings.seed or 0)
    return {kind: NullTest(*row) for kind, row in zip(KINDS, rows.tolist(), strict=True)}


def null_verdicts(tests: dict[str, NullTest]) -> Iterator[str]:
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
