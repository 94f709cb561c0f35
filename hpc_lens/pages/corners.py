"""Corner plots, of one component's parameters at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import corner
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from hpc_lens.arrays import Floats
from hpc_lens.pages.blocks import (
    COLOURS,
    TRUTH,
    WIDTH,
    Plot,
    legend_of_runs,
    literal,
    new_figure,
)
from hpc_lens.pages.likeness import grouped
from hpc_lens.pages.sampling import Runs, Titles, quote
from hpc_lens.runs.run import Run

SAMPLES = 20_000
SIDE = 7  # parameters in one plot
PANELS = 150  # in all plots; each takes about 30 ms to draw twice
BINS = 28
LEVELS = (0.68, 0.95)
OTHERS = "the other parameters"
UNITS = {"solMass": "M☉", "1e12 solMass": "10¹² M☉"}


Symbol = Callable[[str], str | None]
"""An axis's label for a parameter's name, less its owner's."""


def by_owner(names: Iterable[str]) -> dict[str, list[str]]:
    """`owner.name` under its owner. Those that would be alone go together."""
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[name.rpartition(".")[0]].append(name)
    if lone := [owner for owner, own in groups.items() if len(own) == 1]:
        groups[OTHERS] = [groups.pop(owner)[0] for owner in lone]
    return groups


def corner_plots(
    runs: Runs, titles: Titles, wanted_groups: Mapping[str, list[str]], symbol: Symbol
) -> list[Plot]:
    groups, panels = {}, 0
    for owner, names in wanted_groups.items():
        side = min(len(names), SIDE)
        if names and (panels := panels + side * (side + 1) // 2) <= PANELS:
            groups[owner] = names[:SIDE]
    wanted = {name for names in groups.values() for name in names}
    samples = {label: _samples(run, wanted) for label, run in runs.items()}
    plots = []
    for owner, names in groups.items():
        own = {label: {n: titles[label][n] for n in names if n in titles[label]} for label in runs}
        holders = [label for label in runs if own[label]]
        for labels in grouped(holders, partial(_agree, own)):
            meant = {name: title for label in labels for name, title in own[label].items()}
            shown = [name for name in names if name in meant]
            plot = _corner(runs, owner, shown, {label: samples[label] for label in labels}, symbol)
            if unlike := [meant[name] for name in shown if meant[name] != name]:
                plot = replace(plot, caption=f"{plot.caption} Here: {'; '.join(unlike)}.")
            plots.append(plot)
    return plots


def _agree(titles: Titles, first: str, second: str) -> bool:
    """Whether two runs mean the same by every parameter that both have."""
    return all(titles[second].get(name, title) == title for name, title in titles[first].items())


def _samples(run: Run, wanted: set[str]) -> dict[str, Floats]:
    columns = [index for index, name in enumerate(run.names) if name in wanted]
    steps = slice(None, None, max(1, run.steps * run.walkers // SAMPLES))
    if not columns:
        return {}
    values = run.unwrapped(steps, columns).T
    return {run.names[i]: column.ravel() for i, column in zip(columns, values, strict=True)}


def _truth(runs: list[Run], name: str) -> float | None:
    """None unless it is the truth of every run that has this parameter and a truth for it."""
    known = [run for run in runs if name in run.names and name in run.truth]
    if len({run.truth[name] for run in known}) != 1:
        return None
    return known[0].near_median(known[0].names.index(name), known[0].truth[name])


def _corner(
    runs: Runs, owner: str, names: list[str], drawn: dict[str, dict[str, Floats]], symbol: Symbol
) -> Plot:
    """`drawn` has the samples of the runs that this plot shows."""
    count, samples, shown = len(names), drawn.values(), [runs[label] for label in drawn]
    colours = [COLOURS[list(runs).index(label)] for label in drawn]
    side = min(WIDTH, 1.1 + 1.05 * max(count, 2))
    figure = new_figure(side, side)
    figure.set_layout_engine("none")  # fixed margins take a fraction of the time
    grid = figure.add_gridspec(
        count, count, left=0.9 / side, bottom=0.7 / side, right=1 - 0.15 / side,
        top=1 - 0.3 / side, wspace=0.06, hspace=0.06,
    )  # fmt: skip
    holders = [next(run for run in shown if name in run.names) for name in names]
    spans = [_span([own[name] for own in samples if name in own]) for name in names]
    truths = [_truth(shown, name) for name in names]
    labels = [_label(run, name, owner, symbol) for run, name in zip(holders, names, strict=True)]

    for column, row in combinations_with_replacement(range(count), 2):
        axes, x, y = figure.add_subplot(grid[row, column]), names[column], names[row]
        for colour, own in zip(colours, samples, strict=True):
            if x in own and x == y:
                _histogram(axes, own[x], spans[column], colour, titled=len(drawn) == 1)
            elif x in own and y in own:
                _contours(axes, own[x], own[y], [spans[column], spans[row]], colour)
        if (truth := truths[column]) is not None:
            axes.axvline(truth, **TRUTH)
        if (truth := truths[row]) is not None and x != y:
            axes.axhline(truth, **TRUTH)
        axes.set(xlim=spans[column], xticks=[], yticks=[])
        if row == count - 1:
            _rule(axes.xaxis, labels[column])
            axes.tick_params("x", labelrotation=45)
        if column == 0 and row:
            _rule(axes.yaxis, labels[row])
    figure.align_labels()
    legend_of_runs(figure, drawn, colours, loc="upper right")
    subject = f"“{owner}”" if names[0].startswith(f"{owner}.") else owner
    caption = f"Marginal posteriors of {subject}. Contours hold 68% and 95% of the draws."
    if len(drawn) == 1 < len(runs):
        caption = f"{next(iter(drawn))}. {caption}"
    return Plot(
        caption + " Black lines mark the truth." * any(t is not None for t in truths), figure
    )


def _span(samples: list[Floats]) -> tuple[float, float]:
    edges = np.array([np.percentile(values, [0.1, 99.9]) for values in samples])
    low, high = float(edges.min()), float(edges.max())
    margin = 0.03 * (high - low) or 1e-6 * max(abs(low), 1)
    return low - margin, high + margin


def _label(run: Run, name: str, owner: str, symbol: Symbol) -> str:
    unit = run.units[run.names.index(name)]
    short = name.removeprefix(owner + ".")
    label = symbol(short) or literal(short)
    return f"{label} ({UNITS.get(unit, unit)})" if unit else label


def _rule(axis: Axis, label: str) -> None:
    axis.set_major_locator(MaxNLocator(4, prune="both", steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter("{x:g}")
    axis.set_tick_params(labelsize=7)
    axis.set_label_text(label, size=8)


def _histogram(
    axes: Axes, values: Floats, span: tuple[float, float], colour: str, titled: bool
) -> None:
    counts, edges = np.histogram(values, BINS, span)
    axes.stairs(counts / counts.max(initial=1), edges, color=colour)
    axes.set_ylim(0, 1.08)
    if titled:
        axes.axvspan(*np.percentile(values, [16, 84]), color=colour, alpha=0.15, lw=0)
        title = re.sub(r"(\S+) (\+\S+) −(\S+)", r"$\\mathdefault{\1^{\2}_{-\3}}$", quote(values))
        axes.set_title(title if "$" in title else title.replace("-", "−", 1), size=7.5, y=1, pad=4)


def _contours(axes: Axes, x: Floats, y: Floats, spans: list, colour: str) -> None:
    corner.hist2d(
        x, y, BINS, spans, ax=axes, levels=LEVELS, smooth=1.0, color=colour, quiet=True,
        plot_datapoints=False, plot_density=False, fill_contours=True, no_fill_contours=True,
        contour_kwargs={"linewidths": 0.7},
        contourf_kwargs={"colors": [(colour, alpha) for alpha in (0.0, 0.2, 0.5)]},
    )  # fmt: skip
    axes.set_ylim(spans[1])
