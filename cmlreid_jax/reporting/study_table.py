"""Table 8, from a study's tally."""

from typing import Any

from cmlreid_jax.datasets.table import STATES
from cmlreid_jax.reporting.tables import Cell, Column, Row, Stat, Table, stat

PUBLISHED = {"SFT": (85.2, 68.5), "CMLReID": (88.7, 75.3)}  # judged, SC and CC
MEASURES = ("judged", "true", "agreement")


def study_table(tally: dict[str, Any]) -> Table:
    rows = [
        Row(run["run"], [run["method"], *(cell for s in STATES for cell in _cells(run[s]))])
        for run in tally["runs"]
    ]
    if tally["on_published_data"]:
        rows += [
            Row("Published", [method, Stat(sc), None, None, Stat(cc), None, None], "published")
            for method, (sc, cc) in PUBLISHED.items()
        ]
    first = tally["runs"][0]
    queries = " and ".join(f"{first[s]['queries']} {s}" for s in STATES if first[s])
    return Table(
        "table-8",
        "Table 8. Queries whose person is in the top five (%)",
        "Run",
        [Column("Method", is_text=True), *(Column(name, s) for s in STATES for name in MEASURES)],
        rows,
        [
            f"Queries: {queries}. Participants: {len(tally['participants'])}; "
            "± is the standard deviation among them.",
            "Judged is what they answered, true is what the labels say, and agreement is how often "
            "the two match.",
        ],
    )


def _cells(rates: dict[str, Any] | None) -> list[Cell]:
    if rates is None:
        return [None] * len(MEASURES)
    each = rates["by_participant"]
    return [stat(each["judged_top5"]), Stat(rates["true_top5"]), stat(each["agreement"])]
