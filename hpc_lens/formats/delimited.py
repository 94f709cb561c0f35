"""Text tables as people save them.

The first lines settle the separator, the header and where the data start. The rest is read in
blocks: by NumPy where a block is clean, and cell by cell where it is not, or to find the fault.
"""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from hpc_lens.errors import InputError
from hpc_lens.formats.columns import Column, Table, match, require, stated_unit, unit_factor
from hpc_lens.formats.sky import as_degrees
from hpc_lens.formats.text import Place, as_float, listing, plain, quote

BLOCK = 2**21
"""Characters read at a time."""

MAX_LINE = 100_000
SEPARATORS = ";|\t, "
Arrays = dict[str, NDArray[Any]]

_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[-+\d.,:eEdDhms°'\" ]*$")
BLANK = re.compile(r"""[\s,;|"]*(#|$)|[-=+|\s]*$""")
_MISSING = {"", "-", "--", "...", "na", "n/a", "null", "none"}


@dataclass
class Layout:
    separator: str
    start: int
    """The index of the first line of data."""
    width: int
    index: dict[str, int]
    named: bool
    decimal_comma: bool = False
    factors: dict[str, float] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)


def split(line: str, separator: str) -> list[str]:
    """A line's cells, up to any comment."""
    if separator == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = list(takewhile(lambda cell: not cell.startswith("#"), map(str.strip, cells)))
    if cells and separator != " " and '"' not in line:
        cells[-1] = cells[-1].partition(" #")[0].strip()
    return cells


def blocks_of(stream: TextIO, path: Path) -> Iterator[list[str]]:
    while text := stream.read(BLOCK):
        lines = plain(text + stream.readline(MAX_LINE), path).removesuffix("\n").split("\n")
        if max(map(len, lines)) >= MAX_LINE:
            raise InputError(f"a line is longer than the limit of {MAX_LINE:,} characters", path)
        yield lines


def parse_lines(
    blocks: Iterator[list[str]],
    first: Place,
    columns: Sequence[Column],
    order: Sequence[str],
    max_rows: int,
    skip_short: bool = False,
) -> Table:
    """The table in some blocks of lines, of which the first line is at `first`."""
    head, path, line = next(blocks, []), first.path, first.line or 1
    layout = _find_layout(head, Place(path, line), columns, order)
    wanted = [column for column in columns if column.name in layout.index]
    comments = [(line + i, text) for i, text in enumerate(head[: layout.start]) if "#" in text]
    parts: dict[str, list[NDArray[Any]]] = {column.name: [] for column in wanted}
    numbers, rows, line = [], 0, line + layout.start
    short: list[int] = []
    for block in chain([head[layout.start :]], blocks):
        kept = np.arange(len(block))
        arrays = _parse_clean(block, layout, wanted)
        if arrays is None:
            kept = np.flatnonzero([not BLANK.match(text) for text in block])
            if skip_short and not layout.named:
                lacking = [len(split(block[i], layout.separator)) == layout.width - 1 for i in kept]
                short += (line + kept[lacking]).tolist()
                kept = np.delete(kept, lacking)
        numbers.append(line + kept)
        if (rows := rows + len(kept)) > max_rows:
            raise InputError(f"the table has more than the limit of {max_rows:,} rows", path)
        if arrays is None:
            data = [block[i] for i in kept]
            arrays = _parse_clean(data, layout, wanted)
            arrays = arrays or _parse_each(data, layout, wanted, Table(path, {}, numbers[-1]))
            comments += [(line + i, t) for i, t in enumerate(block) if t.startswith("#REF")]
        for name, values in arrays.items():
            parts[name].append(values * layout.factors[name] if name in layout.factors else values)
        line += len(block)
    joined = {column.name: np.concatenate(parts.pop(column.name)) for column in wanted}
    return Table(
        path, joined, np.concatenate(numbers), comments, layout.named, layout.ignored, short
    )


def _parse_clean(block: list[str], layout: Layout, wanted: list[Column]) -> Arrays | None:
    """The columns, if they are all numbers and every line is a plain row of the right width."""
    if any(column.kind == "text" for column in wanted):
        return None
    used = layout.index.values()
    dtype = np.dtype([(str(i), "f8" if i in used else "U1") for i in range(layout.width)])
    try:
        with warnings.catch_warnings(action="ignore"):
            separator = layout.separator.strip(" ") or None
            rows = np.loadtxt(block, dtype, delimiter=separator, quotechar='"', ndmin=1)
    except ValueError:
        return None
    if len(rows) != len(block):
        return None
    return {column.name: rows[str(layout.index[column.name])].copy() for column in wanted}


def _parse_each(data: list[str], layout: Layout, wanted: list[Column], where: Table) -> Arrays:
    rows = [split(text, layout.separator) for text in data]
    for i, cells in enumerate(rows):
        if len(cells) < layout.width or (layout.named and any(cells[layout.width :])):
            expected = "the header names" if layout.named else "the other rows have"
            raise where.error(i, f"this row has {len(cells)} values, but {expected} {layout.width}")
    arrays = {}
    for column in wanted:
        cells = [row[layout.index[column.name]] for row in rows]
        if layout.decimal_comma:
            cells = [c.replace(",", ".") if _NUMERIC.match(c) else c for c in cells]
        arrays[column.name] = parse_cells(cells, column, where.error)
    return arrays


def parse_cells(
    cells: list[str], column: Column, error: Callable[[int, str], InputError]
) -> NDArray[Any]:
    if column.kind == "text":
        return np.array(cells, dtype=object)
    values = np.full(len(cells), np.nan)
    for i, cell in enumerate(cells):
        if cell.lower() not in _MISSING:
            angle = column.kind != "number"
            value = as_degrees(cell, column.kind == "ra") if angle else as_float(cell)
            if value is None:
                raise error(i, f"{column.name} must be a number, not {quote(cell)}")
            values[i] = value
    return values


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMERIC.match(cell)) for cell in cells)


def _find_layout(
    head: list[str], first: Place, columns: Sequence[Column], order: Sequence[str]
) -> Layout:
    path, line = first.path, first.line or 1
    content = [i for i, text in enumerate(head[:20_000]) if not BLANK.match(text)][:60]
    sample = [head[i] for i in content]
    header = _find_header(head, content, columns)
    separator = header[1] if header else _find_separator(sample)
    after = [i for i in content if not header or i > header[0]]
    rows = {i: split(head[i], separator) for i in after}
    numeric = [cells for cells in rows.values() if _numbers(cells)]
    if not numeric:
        raise InputError("the table has no rows of numbers", path, header and line + header[0])
    width, count = Counter((len(c), _numbers(c)) for c in reversed(numeric)).most_common(1)[0][0]
    # A title or a row of units holds few numbers. A row of data with a fault in it holds many.
    start = next(
        i
        for i, cells in rows.items()
        if _numbers(cells) > (0 if header else 1 if len(cells) == width else count / 2)
        or _numbers(cells) >= count
    )
    cells = [cell for i in rows if i >= start for cell in rows[i] if _NUMERIC.match(cell)]
    comma = any("," in cell for cell in cells) and not any("." in c for c in cells[1::width])
    names = _names(head[header[0]], separator) if header else []
    if header is None or _describes(head[header[0]], names, width, columns, order):
        needed = [c.name for c in columns if c.required]
        if not order or any(name not in order[:width] for name in needed):
            wanted = listing(order or needed or [column.name for column in columns])
            cause = f"expected a header that names the columns {wanted}"
            cause += ", or those columns in that order" if order else ""
            raise InputError(cause, path, line + content[0])
        index = {name: i for i, name in enumerate(order[:width])}
        index = {c.name: index[c.name] for c in columns if c.name in index}
        return Layout(separator, start, min(width, len(order)), index, False, comma)
    place = Place(path, line + header[0])
    index = require(names, columns, place)
    units = _ecsv_units(head[: start + 1], place) or [stated_unit(name) for name in names]
    if after[0] < start and len(rows[after[0]]) == len(names):
        units = [unit.strip("()[]") for unit in rows[after[0]]]
    factors = {
        c.name: unit_factor(units[index[c.name]], c, place)
        for c in columns
        if c.name in index and c.kind != "text" and len(units) == len(names)
    }
    ignored = [name for i, name in enumerate(names) if name and i not in index.values()]
    return Layout(separator, start, len(names), index, True, comma, factors, ignored)


def _find_separator(sample: list[str]) -> str:
    """The separator that makes the most numbers of the lines."""
    return max(" ;|,\t", key=lambda s: sum(_tidy_numbers(split(text, s)) for text in sample))


def _tidy_numbers(cells: list[str]) -> int:
    return sum(as_float(re.sub(r"(?<=\d),(?=\d)", ".", cell)) is not None for cell in cells)


def _names(text: str, separator: str) -> list[str]:
    text = text.lstrip("# \t") if text.lstrip().startswith("#") else text
    return split(re.sub(r" +(?=[(\[])", "", text), separator)


def _find_header(
    head: list[str], content: list[int], columns: Sequence[Column]
) -> tuple[int, str] | None:
    """The line, commented or not, that names the most columns above the data; and its separator."""
    best, most = None, (False, 1.5 if len(columns) > 1 else 0.5, False)
    sample = [head[i] for i in content[-5:]]
    separator = _find_separator(sample)
    widths = {s: Counter(len(split(text, s)) for text in sample) for s in SEPARATORS}
    for i, text in enumerate(head[: content[-1] if content else 0]):
        commented = i not in content
        if not commented and 2 * _numbers(cells := split(text, separator)) > len(cells):
            break
        for option in SEPARATORS:
            names = _names(text, option)
            fits = len(names) in widths[option]
            score = (not commented, len(match(names, columns)), fits)
            if score[1] >= min(2, len(columns)) and score > most and (fits or not commented):
                best, most = (i, option), score
    if best is None and len(content) == 1 and not _numbers(split(sample[0], separator)):
        return content[0], separator
    return best


def _describes(
    text: str, names: list[str], width: int, columns: Sequence[Column], order: Sequence[str]
) -> bool:
    """Whether a header is only a comment on the usual order, perhaps in words that we lack."""
    if not order or width < len(order) or not text.lstrip().startswith("#"):
        return False
    found = match(names, columns)
    return (
        all(order.index(name) == i for name, i in found.items() if name in order)
        and all(i < len(order) for i in found.values())
        and not any(name in ("x", "y") for name in found)
    )


def _ecsv_units(lines: list[str], place: Place) -> list[str]:
    if not lines[0].startswith("# %ECSV"):
        return []
    from astropy.table.meta import YamlParseError, get_header_from_yaml

    try:
        header = get_header_from_yaml(text[2:] for text in lines[1:] if text.startswith("# "))
        return [str(column.get("unit", "")) for column in header["datatype"]]
    except (YamlParseError, KeyError, TypeError, AttributeError):
        raise place.error("the ECSV header above this line is damaged") from None
