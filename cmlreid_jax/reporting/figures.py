"""The report's figures, as PNG and PDF."""

import io
import math
from collections.abc import Sequence
from itertools import cycle

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmlreid_jax.reporting.pages import COLOURS
from cmlreid_jax.reporting.tables import Cell, Stat, Table

Histories = dict[str, list[list[Stat | None]]]  # by method, task and site
Files = dict[str, bytes]  # by format

_STYLE = {
    "text.parse_math": False,  # A site's name may hold dollar signs.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
}
_PANELS_ACROSS = 4


def draw_figures(
    tables: Sequence[Table], histories: Histories, sites: Sequence[str]
) -> dict[str, Files]:
    """Each figure that has something measured to show, by name."""
    by_name = {table.name: table for table in tables}
    with matplotlib.style.context(["default", _STYLE]):
        figures = {
            name: _bars(by_name[name], quantity)
            for name, quantity in (("figure-3", "Accuracy (%)"), ("figure-4", "Cosine similarity"))
            if by_name[name].measured
        }
        if by_name["history"].measured:
            figures["forgetting-curves"] = _curves(histories, sites)
            figures["heat-map"] = _heat_maps(histories, sites)
        return {name: _files(figure) for name, figure in figures.items()}


def _files(figure: Figure) -> Files:
    files = {}
    for kind in ("png", "pdf"):
        content = io.BytesIO()
        figure.savefig(content, format=kind, dpi=170)
        figure.set_layout_engine("none")  # Once is enough, and it is most of the time.
        files[kind] = content.getvalue()
    return files


def _numbers(cells: Sequence[Cell]) -> np.ndarray:
    """(means, spreads), with NaN for what is missing."""
    pairs = [(c.mean, c.spread) if isinstance(c, Stat) else (None, None) for c in cells]
    return np.array(pairs, float).T


def _add_legend(figure: Figure, axes: Axes) -> None:
    """Above the panels, in as many columns as fit. The figure grows to hold it."""
    handles, labels = axes.get_legend_handles_labels()
    width, height = figure.get_size_inches()
    for columns in range(len(labels), 0, -1):
        figure.legends.clear()
        legend = figure.legend(handles, labels, loc="outside upper center", ncols=columns)
        wide, high = np.divide(legend.get_window_extent().size, figure.dpi)
        if wide < width:
            break
    figure.set_size_inches(max(width, wide + 0.2), height + high)


def _bars(table: Table, quantity: str) -> Figure:
    figure = Figure((6, 3))
    axes = figure.subplots()
    rows = [row for row in table.rows if any(row.cells)]
    width = 0.8 / len(rows)
    for number, (row, colour) in enumerate(zip(rows, cycle(COLOURS))):
        means, spreads = _numbers(row.cells)
        places = np.arange(len(means)) + (number - (len(rows) - 1) / 2) * width
        fill = "#bbbbbb" if row.style == "published" else colour
        errors = None if np.isnan(spreads).all() else np.nan_to_num(spreads)
        bars = axes.bar(places, means, 0.92 * width, yerr=errors, color=fill, label=row.label)
        axes.bar_label(bars, fmt=f"%.{table.digits}f", padding=2, fontsize=8)
    axes.set_xticks(range(len(table.columns)), [column.name for column in table.columns])
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set_ylabel(quantity)
    axes.margins(y=0.12)
    _add_legend(figure, axes)
    return figure


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    down = math.ceil(count / _PANELS_ACROSS)
    across = math.ceil(count / down)
    figure = Figure((width * across + 1, height * down + 0.4))
    return figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]


def _curves(histories: Histories, sites: Sequence[str]) -> Figure:
    figure, panels = _panels(len(sites), 2.3, 2.6)
    for column, (axes, site) in enumerate(zip(panels, sites, strict=True)):
        styles = zip(cycle(COLOURS), cycle("osD^vPX"))
        for (label, matrix), (colour, marker) in zip(histories.items(), styles, strict=False):
            means, spreads = _numbers([row[column] for row in matrix])
            tasks = np.arange(1, len(matrix) + 1)
            axes.errorbar(tasks, means, spreads, color=colour, marker=marker, ms=4, label=label)
        axes.set(title=site, xlabel="After task", xticks=tasks, xlim=(0.7, len(tasks) + 0.3))
        axes.grid(axis="y", color="#e1e6ec")
    panels[0].set_ylabel("mAP")
    _add_legend(figure, panels[0])
    return figure


def _heat_maps(histories: Histories, sites: Sequence[str]) -> Figure:
    side = 0.45 * len(sites) + 0.8
    figure, panels = _panels(len(histories), side, side)
    grids = [np.array([_numbers(row)[0] for row in matrix]) for matrix in histories.values()]
    best = max(np.nan_to_num(grid).max() for grid in grids)
    for axes, label, grid in zip(panels, histories, grids, strict=True):
        axes.imshow(grid, cmap="Blues", vmin=0, vmax=best, aspect="auto")
        for task, site in np.argwhere(~np.isnan(grid)):
            value = grid[task, site]
            colour = "white" if value > 0.6 * best else "black"
            axes.text(site, task, f"{value:.1f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(sites)), sites, rotation=30, ha="right")
        axes.set_yticks(range(len(grid)), [str(task + 1) for task in range(len(grid))])
        axes.set_title(label.replace(", ", "\n"))
        axes.set_ylabel("After task")
        axes.spines[:].set_visible(False)
    return figure
