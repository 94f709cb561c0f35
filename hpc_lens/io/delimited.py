"""Text tables, read in blocks: by astropy's C reader where it can, or else line by line."""

import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from astropy.io import ascii
from numpy.typing import NDArray

from hpc_lens.arrays import Floats, Ints
from hpc_lens.errors import InputError
from hpc_lens.io.columns import Column, Table
from hpc_lens.io.footers import LABEL, take_footers
from hpc_lens.io.layout import (
    BLANK,
    COMMENT,
    NUMERIC,
    TableLayout,
    find_layout,
    split,
    values_in,
)
from hpc_lens.io.sky import as_degrees, sexagesimal
from hpc_lens.io.text import MAX_LINE, Place, as_float, lines_of, quote

BLOCK = 2**21
"""Characters read at a time."""

MISSING = {"", "-", "--", "...", "na", "n/a", "null", "none"}

REMARK = re.compile(rf"(?<=[\s,;|]){COMMENT.pattern}.*")
"""A comment after a row's values."""

Arrays = dict[str, NDArray[Any]]


def blocks_of(stream: TextIO, path: Path) -> Iterator[list[str]]:
    while text := stream.read(BLOCK):
        yield lines_of((text + stream.readline(MAX_LINE)).removesuffix("\n"), path)


def parse_lines(
    blocks: Iterator[list[str]],
    first: Place,
    columns: Sequence[Column],
    order: Sequence[str],
    max_rows: int,
    lenient: bool = False,
) -> Table:
    """The table in some blocks of lines, which start at `first`. `read_table` has the rest."""
    head, line = next(blocks, []), first.line or 1
    footers = {line + i: label for i, label in take_footers(head).items()}
    layout = find_layout(head, first, columns, order)
    wanted = [column for column in columns if column.name in layout.index]
    table = Table(first.path, {}, named=layout.named, ignored=layout.ignored)
    table.comments = [
        (line + i, text) for i, text in enumerate(head[: layout.start]) if "#" in text
    ]
    parts: dict[str, list[NDArray[Any]]] = {column.name: [] for column in wanted}
    numbers: list[Ints] = []
    line, least = line + layout.start, min(layout.width, len(order)) if lenient else None
    for written in chain([head[layout.start :]], blocks):
        footers |= {line + i: label for i, label in take_footers(written).items()}
        block = _with_decimal_points(written, layout, wanted) if layout.decimal_comma else written
        kept = np.arange(len(block))
        arrays = _parse_clean(block, layout, wanted)
        if arrays is None:
            kept = np.flatnonzero([not BLANK.match(text) for text in block])
        if sum(map(len, numbers)) + len(kept) > max_rows:
            raise InputError(f"the table has more than the limit of {max_rows:,} rows", first.path)
        if arrays is None:
            table.comments += [(line + i, t) for i, t in enumerate(written) if t.startswith("#REF")]
            arrays = _parse_clean([block[i] for i in kept], layout, wanted)
        if arrays is None:
            rows = {line + i: split(block[i], layout.separator) for i in kept.tolist()}
            footers |= _take_labelled(rows, layout)
            table.short |= _check_widths(rows, layout, least, first.path)
            kept = np.array(list(rows), dtype=np.int64) - line
            arrays = _parse_each(
                list(rows.values()), layout, wanted, Table(first.path, {}, line + kept)
            )
        numbers.append(line + kept)
        for name, values in arrays.items():
            parts[name].append(values)
        line += len(block)
    table.columns = {column.name: np.concatenate(parts.pop(column.name)) for column in wanted}
    table.lines, table.footers = np.concatenate(numbers), [*sorted(footers.items())]
    if not len(table):
        raise InputError("the table has no rows of numbers", first.path)
    return table


def _with_decimal_points(block: list[str], layout: TableLayout, wanted: list[Column]) -> list[str]:
    """A comma that separates cells, or that is in an id such as `a,b`, has to stay."""
    if layout.separator != "," and all(column.kind != "text" for column in wanted):
        return [text.replace(",", ".") for text in block]

    def mended(cell: re.Match[str]) -> str:
        return cell[0].replace(",", ".") if NUMERIC.match(cell[0].strip('" ')) else cell[0]

    cells = re.compile(r'"[^"]*"' if layout.separator == "," else r'[^\s;|"]+')
    return [cells.sub(mended, text) for text in block]


def _parse_clean(block: list[str], layout: TableLayout, wanted: list[Column]) -> Arrays | None:
    """The columns, if all are numbers or angles and every line is a plain row of full width.

    The C reader makes numbers of ids such as 1.10, takes only ASCII, and names no faulty line.
    """
    if any(column.kind == "text" for column in wanted):
        return None
    text = "\n".join([layout.separator.join(map(str, range(layout.width))), *block, ""])
    text = REMARK.sub("", text) if "#" in text else text
    # It would merge a run of tabs, and so lose an empty cell. ASCII has a separator to spare.
    separator = layout.separator.replace("\t", "\x1f")
    text = text.replace("\t", separator if layout.separator == "\t" else " ")
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = ascii.read(
                text.encode("ascii", "replace").decode(),
                format="fast_basic",
                delimiter=separator,
                include_names=[str(i) for i in layout.index.values()],
                guess=False,
            )
    except ValueError, ascii.cparser.CParserError:
        return None
    if len(rows) != len(block):
        return None
    arrays: Arrays = {}
    for column in wanted:
        cells = np.ma.asarray(rows[str(layout.index[column.name])].data)
        values: Floats | None = None
        if cells.dtype.kind in "if":
            values = np.ma.filled(cells * layout.factors.get(column.name, 1.0), np.nan)
        elif column.kind != "number":
            values = sexagesimal(np.ma.filled(cells, "").tolist(), column.kind == "ra")
        if values is None:
            return None
        arrays[column.name] = values
    blank_row = np.isnan(list(arrays.values())).all(axis=0).any()
    return None if blank_row else arrays


def _take_labelled(rows: dict[int, list[str]], layout: TableLayout) -> dict[int, str]:
    """Remove the rows, such as subtotals, whose id says that they sum up others."""
    if (at := layout.index.get("id")) is None:
        return {}
    labelled = [line for line, cells in rows.items() if at < len(cells) and LABEL.match(cells[at])]
    return {line: rows.pop(line)[at] for line in labelled}


def _check_widths(
    rows: dict[int, list[str]], layout: TableLayout, least: int | None, path: Path
) -> dict[int, str]:
    """A value too few or too many would shift the rest. Return the rows that leniency drops."""
    short = {}
    for line, cells in list(rows.items()):
        if layout.named:
            count = len(cells) if any(cells[layout.width :]) else min(len(cells), layout.width)
        else:
            count = max(values_in(cells), min(len(cells), layout.width))
            if least is not None and count >= least - 1:
                if count < least:
                    short[line] = rows.pop(line)[0]
                continue
        if count != layout.width:
            expected = "the header names" if layout.named else "the other rows have"
            raise InputError(
                f"this row has {count} values, but {expected} {layout.width}", path, line
            )
    return short


def _parse_each(
    rows: list[list[str]], layout: TableLayout, wanted: list[Column], where: Table
) -> Arrays:
    arrays = {}
    for column in wanted:
        cells = [row[layout.index[column.name]] for row in rows]
        arrays[column.name] = parse_cells(
            cells, column, layout.factors.get(column.name, 1.0), where
        )
    return arrays


def parse_cells(cells: list[str], column: Column, factor: float, where: Table) -> NDArray[Any]:
    """One column, from its text. `where` locates a fault."""
    if column.kind == "text":
        return np.array(cells, dtype=object)
    values = np.full(len(cells), np.nan)
    for i, cell in enumerate(cells):
        if cell.lower() in MISSING:
            continue
        if (value := as_float(cell)) is not None:
            value *= factor
        elif column.kind != "number":
            value = as_degrees(cell, hours=column.kind == "ra")
        if value is None:
            raise where.error(i, f"{column.name} must be a number, not {quote(cell)}")
        values[i] = value
    return values
