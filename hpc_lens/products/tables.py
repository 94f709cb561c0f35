"""Tables of results as ECSV, CSV or FITS files, or as text."""

from pathlib import Path

import numpy as np
from astropy.table import Table

from hpc_lens.errors import InputError
from hpc_lens.runtime.output import AnyPath, check_free, writing

FORMATS = {".ecsv": "ascii.ecsv", ".csv": "ascii.csv", ".fits": "fits"}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_table_path(path: AnyPath, force: bool = False) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"a table's name must end in one of {', '.join(FORMATS)}", path)
    check_free(path, force=force)


def write_table(table: Table, path: AnyPath, force: bool = False) -> None:
    """The suffix chooses the format."""
    check_table_path(path, force)
    form, table = FORMATS[Path(path).suffix.lower()], table.copy(copy_data=False)
    for name in [name for name in table.colnames if table[name].dtype.kind == "U"]:
        cells = table[name].tolist()
        if form == "ascii.csv":
            table[name] = np.array([as_cell(cell) for cell in cells], str)
        elif form == "fits":
            table[name] = np.array([as_ascii(cell) for cell in cells], str)
    if form == "fits":
        table.meta["comments"] = [as_ascii(line) for line in table.meta.get("comments", [])]
    with writing(path, force) as temporary:
        if form == "fits":
            table.write(temporary, format=form)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as stream:
                table.write(stream, format=form)


def as_ascii(text: str) -> str:
    """FITS holds nothing else, so other characters become Python's escapes."""
    return text.encode("unicode_escape").decode()


def as_cell(text: str) -> str:
    """For CSV: with a ' before text that a spreadsheet would take for a formula."""
    return "'" * text.startswith(FORMULA_STARTS) + text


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
