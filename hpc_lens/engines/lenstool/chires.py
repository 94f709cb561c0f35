"""LENSTOOL's chires.dat: how far each image is from where the model puts it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hpc_lens.arrays import Bools, Floats

ROUNDING = 0.005
"""The most that printing changes a chi2 or an offset."""


class Residuals(NamedTuple):
    chi2: Floats
    offset: Floats
    """(images, 2): predicted minus observed position."""
    lost: Bools
    critical_chi2: float


class Unreadable(ValueError):
    """The output is cut short, is not about our images, or contradicts itself."""


def parse_chires(text: str, places: Mapping[str, int], critical_points: int = 0) -> Residuals:
    """The residuals of the images that `places` gives an index each.

    A lost image is printed as a perfect one, and only counted in its family's `nwarn`.
    """
    rows = [line.split() for line in text.splitlines()]
    totals = {row[0]: index for index, row in enumerate(rows) if row}
    if "chitot" not in totals or not text.endswith("\n"):
        raise Unreadable("it is empty or cut short")
    try:
        critical = 0.0
        if critical_points:
            end = totals["chil"]
            critical = sum(float(rows[end - 1 - k][3]) for k in range(critical_points))
        if not 0 <= critical < np.inf:
            raise Unreadable("a critical point's chi2 is not a number")
        if not places:
            return Residuals(np.zeros(0), np.zeros((0, 2)), np.zeros(0, dtype=bool), critical)
        if "chimul" not in totals:
            raise Unreadable("it scores no images")
        start = next(index for index, row in enumerate(rows) if "nwarn" in row)
        table, total = rows[start : totals["chimul"]], float(rows[totals["chimul"]][1])
        return Residuals(*_image_rows(table, total, places), critical)
    except Unreadable:
        raise
    except (ValueError, LookupError, StopIteration) as error:
        raise Unreadable(f"it is not laid out as expected ({error!r:.80})") from error


def _image_rows(
    rows: list[list[str]], total: float, places: Mapping[str, int]
) -> tuple[Floats, Floats, Bools]:
    header = [word for word in rows[0] if word != "#"]
    name, chip, rmss, dx, dy, nwarn = map(header.index, ("ID", "chip", "rmss", "dx", "dy", "nwarn"))
    numbers, seen, warned, first = [], [], [], 0
    for row in rows[1:]:
        if row[dx] != "N/A":
            seen.append(places[row[name]])
            numbers.append((row[chip], row[dx], row[dy], row[rmss], row[nwarn]))
            continue
        if count := int(row[nwarn]):  # the row that closes a family
            warned.append((seen[first:], count))
        first = len(seen)
    if not first == len(seen) == len(set(seen)) == len(places):
        raise Unreadable(f"it scores {len(set(seen[:first]))} images of {len(places)}")

    values = np.empty((len(seen), 5))
    values[seen] = np.array(numbers, dtype=float)
    chi2, from_source, flagged = values[:, 0], values[:, 3], values[:, 4] != 0
    if not (np.isfinite(values).all() and (chi2 >= 0).all()):
        raise Unreadable("an image's chi2 or offset is not a number")
    if not abs(chi2.sum() - total) <= ROUNDING * (len(seen) + 2) + 1e-12 * total < np.inf:
        raise Unreadable("the images' chi2 do not add up to the total")

    # No offset at all, from an image whose ray misses the source, means that none was found.
    lost = flagged | ((chi2 == 0) & (from_source > 0.002))
    for family, count in warned:
        if np.count_nonzero(lost[family]) < count:
            suspects = lost[family] | (chi2[family] == 0)
            lost[family] = suspects if np.count_nonzero(suspects) >= count else True
    return chi2, values[:, 1:3] * (-1.0, 1.0), lost  # LENSTOOL prints -dx
