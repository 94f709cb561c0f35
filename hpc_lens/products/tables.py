"""Tables of results as ECSV, CSV or FITS files."""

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
    """The suffix chooses the format. In CSV, a ' goes before text that looks like a formula."""
    check_table_path(path, force)
    form, table = FORMATS[Path(path).suffix.lower()], table.copy(copy_data=False)
    for name in [name for name in table.colnames if table[name].dtype.kind == "U"]:
        cells = table[name].tolist()
        if form == "ascii.csv":
            table[name] = np.array(["'" * c.startswith(FORMULA_STARTS) + c for c in cells], str)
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
