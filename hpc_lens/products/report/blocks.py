"""What a report is made of. All text here is plain: the page escapes it, and plots typeset none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import cycler
from matplotlib.figure import Figure

WIDTH = 7.2
"""Inches: a journal's two columns."""

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""Okabe & Ito's, which colour-blind readers can tell apart. Run number i has colour i."""

STYLE: dict[str, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.titlesize": 9,
    "axes.linewidth": 0.7,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # journals refuse Type 3
    "text.parse_math": False,  # an id may hold a dollar sign
    "text.usetex": False,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (
        ("direction", "in"), ("labelsize", 8),
    )},
    "xtick.top": True,
    "ytick.right": True,
}  # fmt: skip


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False
    """Whether the page hides it until it is clicked. The PDF leaves such a table out."""


@dataclass(frozen=True)
class Plot:
    caption: str
    figure: Figure


Block = str | Table | Plot


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    """A string is a paragraph."""


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")
