"""The columns that a reader asks of a table, and how a file's own names are matched to them."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from astropy.units import Unit
from numpy.typing import NDArray

from hpc_lens.arrays import Bools, Ints
from hpc_lens.errors import InputError
from hpc_lens.io.text import Place, closest, listing, quote


@dataclass(frozen=True)
class Column:
    name: str
    aliases: tuple[str, ...] = ()
    """Other names, best first. Letter case and punctuation never matter."""
    kind: Literal["number", "text", "ra", "dec"] = "number"
    """`ra` and `dec` may also be sexagesimal."""
    unit: str = ""
    """What it is converted to, if the file states a unit."""
    required: bool = True


@dataclass
class Table:
    """Columns by name: float64 with NaN for an empty cell, or an object array of str."""

    path: Path
    columns: dict[str, NDArray[Any]]
    lines: Ints | None = None
    """Each row's line in a text file."""
    comments: list[tuple[int, str]] = field(default_factory=list)
    """The comment lines above the data, with their numbers."""
    named: bool = True
    """Whether the file names its columns."""
    ignored: list[str] = field(default_factory=list)
    """The file's other columns."""
    short: dict[int, str] = field(default_factory=dict)
    """The line and first cell of each row that a lenient reading skipped."""
    footers: list[tuple[int | None, str]] = field(default_factory=list)
    """The line and label of each row that sums up the others, and was skipped."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def get(self, name: str, default: float = np.nan) -> NDArray[Any]:
        """A column of numbers, with `default` where the cell or the whole column is missing."""
        values = self.columns.get(name, np.full(len(self), default))
        return np.where(np.isnan(values), default, values)

    def place(self, row: int) -> Place:
        return Place(self.path, None if self.lines is None else int(self.lines[row]))

    def footer_notes(self) -> list[str]:
        remark = "skipped the row {}, which is not data"
        return [Place(self.path, n).note(remark.format(quote(text))) for n, text in self.footers]

    def error(self, row: int, cause: str) -> InputError:
        return self.place(row).error(f"row {row + 1}: {cause}" if self.lines is None else cause)

    def refuse(self, bad: Bools, cause: str) -> None:
        """Raise InputError at the first bad row, if there is one."""
        if bad.any():
            raise self.error(int(bad.argmax()), cause)

    def finite(self, name: str) -> NDArray[Any]:
        """A column that needs a number in every row."""
        usable = (self[name] > -1e100) & (self[name] < 1e100)  # Larger ones overflow when squared.
        self.refuse(~usable, f"{name} is missing or is not a finite number")
        return self[name]


_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")


def key(name: str) -> str:
    """A column's name without letter case, punctuation or a unit in brackets."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", name)).lower()


def stated_unit(name: str) -> str:
    return found[1].strip() if (found := _UNIT.search(name)) else ""


def match(names: Sequence[str], columns: Sequence[Column]) -> dict[str, int]:
    """Where each wanted column is among `names`, if it is there. A unit may end a name."""
    index = {key(name): i for i, name in reversed(list(enumerate(names)))}
    found: dict[str, int] = {}
    for column in columns:
        spellings = (column.name, *column.aliases)
        for spelling in (*spellings, *(word + column.unit for word in spellings)):
            if (i := index.get(key(spelling))) is not None and i not in found.values():
                found[column.name] = i
                break
    return found


def require(names: Sequence[str], columns: Sequence[Column], place: Place) -> dict[str, int]:
    """Like `match`, but a required column must be there, and none may be there twice."""
    found, keys = match(names, columns), [key(name) for name in names]
    for column in columns:
        if column.name in found and keys.count(keys[found[column.name]]) > 1:
            raise place.error(f"two columns are called {quote(names[found[column.name]])}")
        if (column.required or not found) and column.name not in found:
            spare = [name for i, name in enumerate(names) if i not in found.values()]
            near = closest(column.name, spare)
            hint = f"is {quote(near)} misspelt?" if near else f"it has {listing(map(quote, names))}"
            raise place.error(f"the table has no column {quote(column.name)}; {hint}")
    return found


_SPELLINGS = {"degrees": "deg", "°": "deg", '"': "arcsec", "days": "d", "h": "hourangle"}
_NO_UNIT = ("", "-", "--", "---", "j2000", "icrs", "hms", "dms", "h:m:s", "d:m:s")


def unit_factor(stated: str, column: Column, place: Place) -> float:
    """What turns decimal numbers in the file's unit into the column's."""
    unit = stated.lower()
    unit = unit if (unit, column.unit) == ("h", "d") else _SPELLINGS.get(unit, unit)
    if not column.unit or unit == column.unit or unit in _NO_UNIT:
        return 1.0
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(Unit(unit[:40]).to(column.unit))
    except ValueError, TypeError, ArithmeticError:
        cause = f"column {quote(column.name)} is in {quote(stated)}, and must be in {column.unit}"
        raise place.error(cause) from None
