"""A table, apart from the format that it is written in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, stdev
from typing import Any, NamedTuple

GAP = "\N{EN DASH}"
METRIC_NAMES = {"mAP": "mAP", "rank1": "Rank-1"}


class Stat(NamedTuple):
    mean: float
    spread: float | None = None  # the sample standard deviation; one run has none
    runs: int = 1


Cell = Stat | str | None


class Column(NamedTuple):
    name: str
    group: str = ""  # a heading that neighbouring columns share
    is_text: bool = False

    @property
    def title(self) -> str:
        return f"{self.group} {self.name}".strip()


class Row(NamedTuple):
    label: str
    cells: Sequence[Cell]
    style: str = ""  # "published", "average", or none


@dataclass(frozen=True)
class Table:
    name: str  # for files and links
    title: str
    corner: str  # what the rows are
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    digits: int = 1

    def text(self, cell: Cell) -> str:
        if not isinstance(cell, Stat):
            return GAP if cell is None else cell
        spread = "" if cell.spread is None else f" ± {cell.spread:.{self.digits}f}"
        return f"{cell.mean:z.{self.digits}f}{spread}"

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each shared heading and how many columns it spans. Empty if there is none."""
        spans = [(name, len(list(run))) for name, run in groupby(c.group for c in self.columns)]
        return spans if any(name for name, _ in spans) else []

    @property
    def measured(self) -> list[Stat]:
        rows = (row for row in self.rows if row.style != "published")
        return [cell for row in rows for cell in row.cells if isinstance(cell, Stat)]


def stat(values: Iterable[float | None]) -> Stat | None:
    """Of the values that exist. With none it is a gap, never a zero."""
    present = [value for value in values if value is not None]
    if not present:
        return None
    return Stat(fmean(present), stdev(present) if len(present) > 1 else None, len(present))


def dig(tree: Mapping[str, Any] | None, *keys: str) -> Any:
    """`tree[key][key]...`, or None where the path ends."""
    for key in keys:
        tree = tree.get(key) if tree else None
    return tree


def metric_columns(groups: Iterable[str]) -> list[Column]:
    return [Column(name, group) for group in groups for name in METRIC_NAMES.values()]


def metric_cells(scores: Sequence[Mapping[str, Any] | None]) -> list[Cell]:
    """mAP and Rank-1 over one entry for each run."""
    return [stat(dig(score, metric) for score in scores) for metric in METRIC_NAMES]
