"""A run's own report.html. It is written after every task, so it does without matplotlib."""

import math
from itertools import cycle
from pathlib import Path
from typing import Any

import humanize

from cmlreid_jax.config.fields import flatten_values
from cmlreid_jax.reporting.analysis_tables import analysis_tables
from cmlreid_jax.reporting.pages import COLOURS, hardware_line, write_page
from cmlreid_jax.reporting.run_scores import FORGETTING, RunScores
from cmlreid_jax.reporting.tables import Column, Row, Table, dig, metric_cells, metric_columns

_SPLITS = ("train", "query", "gallery")


def write_run_page(results: dict[str, Any], path: Path) -> None:
    run = RunScores(results)
    own_tasks = run.tasks[results["inherited_tasks"] :]
    write_page(
        path,
        "run.html",
        run=run,
        note=results.get("note"),
        settings=flatten_values(results["settings"]),
        headlines=_headlines(run),
        curves=_curves(run),
        others=_other_settings(run),
        analyses=[t for t in analysis_tables([run.last.get("analyses", {})]) if t.measured],
        sites=sites_table(results["sites"]),
        hardware=list(dict.fromkeys(hardware_line(task["hardware"]) for task in own_tasks)),
        duration=humanize.precisedelta(round(sum(task["seconds"] for task in own_tasks))),
        forgetting_note=FORGETTING,
    )


def sites_table(sites: list[dict[str, Any]]) -> Table:
    def row(site: dict[str, Any]) -> Row:
        counts = (f"{site[split]['images']:,} / {site[split]['people']:,}" for split in _SPLITS)
        sizes = "official sizes" if site["official"] else "not the official sizes"
        release = f"{site['release']}, {sizes}" if site["known"] else site["release"]
        role = site["state"] if site["task"] else f"{site['state']}, unseen"
        return Row(site["name"], [role, release, site["protocol"], *counts])

    columns = [Column(name, is_text=True) for name in ("State", "Release", "Protocol")]
    columns += [Column(split.capitalize()) for split in _SPLITS]
    note = "Counts are photos / people. SC is same clothes, and CC is cloth-changing."
    return Table("sites", "Sites", "Site", columns, list(map(row, sites)), [note])


def _headlines(run: RunScores) -> list[tuple[str, float, str]]:
    """(what, its mAP, a remark)."""
    found = []
    for label, sites, scores in (
        ("Learned sites", run.learned, dig(run.last, "averages", "total")),
        *(
            (name, [s for s in run.learned if s["state"] == key], dig(run.last, "averages", key))
            for key, name in (("SC", "Same clothes"), ("CC", "Cloth-changing"))
        ),
        ("Unseen sites", run.unseen, dig(run.last, "unseen_averages", "total")),
    ):
        if scores:
            remark = run.coverage(sites) or f"Rank-1 {scores['rank1']:.1f}"
            found.append((label, scores["mAP"], remark))
    if forgetting := run.forgetting():
        found.append(("Forgetting", forgetting[0], f"over {forgetting[2]}"))
    return found


def _curves(run: RunScores) -> dict[str, Any] | None:
    """Each site's (task, mAP) points, and the marks of an axis that holds them all."""
    lines = []
    for site, colour in zip(run.learned + run.unseen, cycle(COLOURS)):
        name = site["name"]
        points = [(t["task"], t["scores"][name]["mAP"]) for t in run.tasks if name in t["scores"]]
        if points:
            lines.append({"site": site, "colour": colour, "points": points})
    if len(run.tasks) < 2 or not lines:
        return None
    values = [value for line in lines for _, value in line["points"]]
    step = next(step for step in (1, 2, 5, 10, 20) if max(values) - min(values) <= 5 * step)
    low = min(math.floor(min(values) / step) * step, 100 - step)
    high = max(math.ceil(max(values) / step) * step, low + step)
    return {"lines": lines, "ticks": list(range(low, high + 1, step))}


def _other_settings(run: RunScores) -> Table:
    rows = [
        Row(name, [setting, *metric_cells([scores])])
        for name, site in run.last["scores"].items()
        for setting, scores in site["other_settings"].items()
    ]
    columns = [Column("Setting", is_text=True), *metric_columns([""])]
    return Table("other-settings", "Other settings, in no average", "Site", columns, rows)
