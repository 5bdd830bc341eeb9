"""What `train` and `demo` print when they end."""

from typing import Any

from cmlreid_jax.reporting.run_scores import RunScores
from cmlreid_jax.reporting.tables import Table


def summarise_run(results: dict[str, Any]) -> str:
    run = RunScores(results)
    parts = ["\n".join(f"WARNING: {alarm}" for alarm in run.alarms())]
    if len(run.tasks) < results["planned_tasks"]:
        parts.append(f"Unfinished: {len(run.tasks)} of {results['planned_tasks']} tasks are done.")
    parts += [aligned(run.matrix(), groups=False), aligned(run.final(), groups=True)]
    if forgetting := run.forgetting():
        parts.append("Forgetting: {:z.1f} mAP and {:z.1f} Rank-1, over {}.".format(*forgetting))
    return "\n\n".join(filter(None, parts))


def aligned(table: Table, groups: bool) -> str:
    grid = [[table.corner, *(c.title if groups else c.name for c in table.columns)]]
    grid += [[row.label, *map(table.text, row.cells)] for row in table.rows]
    pads = [str.ljust, *(str.ljust if c.is_text else str.rjust for c in table.columns)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = (
        "  ".join(pad(text, width) for pad, text, width in zip(pads, line, widths, strict=True))
        for line in grid
    )
    return "\n".join([table.title, *(f"  {line}".rstrip() for line in lines), *table.notes])
