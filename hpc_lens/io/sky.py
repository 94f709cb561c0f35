"""Between RA and Dec in degrees and LENSTOOL's offsets in arcsec, x to the west."""

import math
import re
import warnings
from typing import NewType

import numpy as np
from numpy.typing import ArrayLike

from hpc_lens.angles import nearest_copy
from hpc_lens.arrays import Floats
from hpc_lens.io.text import Place, as_float, quote

Reference = tuple[float, float]
Angle = NewType("Angle", str)
"""A right ascension or a declination as it is written, in degrees or sexagesimal."""


def to_offsets(ra: ArrayLike, dec: ArrayLike, reference: Reference) -> tuple[Floats, Floats]:
    west = np.subtract(reference[0], ra)
    west = nearest_copy(west, 0.0, 360)
    return west * 3600 * math.cos(math.radians(reference[1])), np.subtract(dec, reference[1]) * 3600


def to_sky(x: ArrayLike, y: ArrayLike, reference: Reference) -> tuple[Floats, Floats]:
    ra = reference[0] - np.divide(x, 3600 * math.cos(math.radians(reference[1])))
    return ra % 360, reference[1] + np.divide(y, 3600)


_SEXAGESIMAL = re.compile(r"(?:[-+]?\d\d?[: ][0-5]?\d[: ][0-5]?\d(?:\.\d*)?\n)++", re.ASCII)


def sexagesimal(words: list[str], hours: bool) -> Floats | None:
    """Degrees, if every word is a plain h:m:s or d:m:s. astropy parses one angle at a time."""
    text = "\n".join([*words, ""])
    if not _SEXAGESIMAL.fullmatch(text):
        return None
    parts = np.array(text.replace(":", " ").split(), dtype=float).reshape(-1, 3)
    if hours and np.abs(parts[:, 0]).max() >= 24:
        return None
    size = np.abs(parts[:, 0]) + parts[:, 1] / 60 + parts[:, 2] / 3600
    return np.copysign(size, parts[:, 0]) * (15 if hours else 1)  # -00 keeps its sign as -0.0


def as_degrees(word: str, hours: bool) -> float | None:
    """A decimal angle is in degrees. A sexagesimal one is in hours if `hours`, or as it says."""
    value = as_float(word)
    if value is not None or len(word) > 40:
        return value
    from astropy import coordinates

    with warnings.catch_warnings(action="ignore"):
        try:
            return float(coordinates.Angle(word, unit="hourangle" if hours else "deg").degree)
        except ValueError, TypeError, OverflowError:
            return None


def degrees(word: str, hours: bool, place: Place) -> float:
    """A right ascension, if `hours`, or else a declination."""
    value = as_degrees(word, hours)
    if value is None or not (abs(value) <= 360 if hours else abs(value) < 90):
        what = "right ascension" if hours else "declination"
        raise place.error(f"{quote(word)} is not a {what}, in degrees or sexagesimal")
    return value


def read_reference(ra: str, dec: str, place: Place) -> Reference:
    return degrees(ra, True, place), degrees(dec, False, place)
