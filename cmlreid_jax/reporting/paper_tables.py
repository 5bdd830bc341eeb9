"""A set-up's runs become the paper's tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from cmlreid_jax.datasets.table import STATES
from cmlreid_jax.evaluation.lifelong import Scores, Site
from cmlreid_jax.reporting import paper
from cmlreid_jax.reporting.analysis_tables import analysis_tables
from cmlreid_jax.reporting.run_scores import FORGETTING
from cmlreid_jax.reporting.runs import Run
from cmlreid_jax.reporting.setups import Order, Setup, Variant
from cmlreid_jax.reporting.tables import (
    METRIC_NAMES,
    Cell,
    Column,
    Row,
    Stat,
    Table,
    dig,
    metric_cells,
    metric_columns,
    stat,
)

Groups = dict[str, list[Site]]  # a pair of columns, and the sites that it averages
TOTAL = "Total average"
_PUBLISHED_NOTES = {"table-1": ["AKA's published figures come from another backbone."]}


def paper_tables(setup: Setup) -> list[Table]:
    """In the paper's order. Figures 3 and 4 are among them, as the numbers behind the bars."""
    accuracy, concepts, weights, distances = _analyses(setup)
    tables = [
        _methods(setup),
        _orders(setup),
        _ablations(setup),
        accuracy,
        concepts,
        weights,
        distances,
        *(_sensitivity(setup, number) for number in paper.SENSITIVITIES),
        _unseen(setup),
        _history(setup),
        _all_variants(setup),
    ]
    return [_with_published(setup, table) for table in tables]


def compared(setup: Setup) -> list[Variant]:
    """Table 1's rows: the paper's methods, then whatever else ran and has no table of its own."""
    elsewhere = {setup.variant("cmlreid", change) for change in paper.ABLATED.values()}
    for _, field, _ in paper.SENSITIVITIES.values():
        elsewhere |= {setup.variant("cmlreid", (field, v)) for v in _tried(setup, field)}
    started = {
        v._replace(order=setup.order) for v in setup.variants if v.order in (setup.order, ())
    }
    usual = [setup.variant(method) for method in paper.METHODS]
    return usual + sorted(started - elsewhere - set(usual), key=lambda variant: variant.label)


def histories(setup: Setup) -> dict[str, list[list[Stat | None]]]:
    """For each of Table 1's methods that learns in turn, mAP by task and by site."""
    return {
        variant.label: [
            [stat(dig(task["scores"], name, "mAP") for task in tasks) for name in setup.names]
            for tasks in zip(*(run.tasks for run in runs), strict=True)
        ]
        for variant in compared(setup)
        if variant.order and (runs := setup.variants.get(variant))
    }


def sequence(order: Order) -> str:
    return " → ".join(order) or "all at once"


def _scores(runs: Sequence[Run], groups: Sequence[list[Site]]) -> list[Cell]:
    """A run counts toward an average only if it has scored each of its sites."""

    def mean(run: Run, sites: list[Site]) -> Scores | None:
        own = run.learned | run.unseen
        if not sites or not all(own.get(s["name"]) == s and s["name"] in run.scores for s in sites):
            return None
        return {m: fmean(run.scores[site["name"]][m] for site in sites) for m in METRIC_NAMES}

    return [cell for sites in groups for cell in metric_cells([mean(run, sites) for run in runs])]


def _averages(sites: list[Site]) -> Groups:
    by_state = {f"{state} average": [s for s in sites if s["state"] == state] for state in STATES}
    return {**by_state, TOTAL: sites}


def _learned_averages(setup: Setup) -> Groups:
    """Over the sites that have test photos to score."""
    scored = {name for run in setup.finished for task in run.tasks for name in task["scores"]}
    return _averages([site for name, site in setup.sites.items() if name in scored])


def _forgetting(runs: Sequence[Run]) -> Cell:
    def drop(run: Run) -> float | None:
        earlier = {name for task in run.tasks[:-1] for name in task["scores"]} & set(run.learned)
        return dig(run.tasks[-1], "forgetting", "mAP") if earlier <= set(run.scores) else None

    return stat(map(drop, runs))


def _methods(setup: Setup) -> Table:
    averages = _learned_averages(setup)
    groups = [*([setup.sites[name]] for name in setup.names), *averages.values()]
    rows = [
        Row(variant.label, [*_scores(runs, groups), _forgetting(runs)])
        for variant in compared(setup)
        for runs in [setup.runs(variant)]
    ]
    columns = [*metric_columns([*setup.names, *averages]), Column("mAP", "Forgetting")]
    notes = [f"Learned as {sequence(setup.order)}, and scored after the last task.", FORGETTING]
    settings = {
        name: run.scores[name]["setting"]
        for name in setup.names
        for run in setup.finished
        if name in run.scores
    }
    if settings:
        notes.append(f"Settings: {'; '.join(f'{n}, {s}' for n, s in settings.items())}.")
    if never := [
        n for n in setup.names if setup.finished and setup.sites[n] not in averages[TOTAL]
    ]:
        notes.append(f"Never scored, and in no average: {', '.join(never)}.")
    return Table("table-1", "Table 1. Seen sites", "Method", columns, rows, notes)


def _orders(setup: Setup) -> Table:
    orders = {f"Order {number}": order for number, order in setup.orders.items()}
    others = [order for order in setup.counts if order not in orders.values()]
    orders |= {f"Other {number}": order for number, order in enumerate(others, 1)}
    in_orders = Counter(variant._replace(order=setup.order) for variant in setup.variants)
    usual = [setup.variant(method) for method in paper.ORDER_METHODS]
    shown = usual + [v for v, count in in_orders.items() if count > 1 and v not in usual]
    total = [_learned_averages(setup)[TOTAL]]

    def row(label: str, order: Order) -> Row:
        runs = (setup.runs(variant._replace(order=order)) for variant in shown)
        return Row(label, [sequence(order), *(c for seeds in runs for c in _scores(seeds, total))])

    columns = [Column("Sites", is_text=True), *metric_columns(variant.label for variant in shown)]
    rows = [row(label, order) for label, order in orders.items()]
    return Table("table-2", "Table 2. Total average by learning order", "Order", columns, rows)


def _ablations(setup: Setup) -> Table:
    variants = {"CMLReID": setup.variant("cmlreid")} | {
        label: setup.variant("cmlreid", paper.ABLATED[name])
        for name, label in paper.ABLATION_LABELS.items()
    }
    groups = _learned_averages(setup)
    rows = [Row(k, _scores(setup.runs(v), list(groups.values()))) for k, v in variants.items()]
    note = (
        "Only the projection loss carries the text side to the encoder, so w/o AKFP and "
        "w/o projection loss train the encoder as SFT does."
    )
    return Table("table-3", "Table 3. Ablations", "Variant", metric_columns(groups), rows, [note])


def _tried(setup: Setup, field: str) -> set[float]:
    """The values that `field` has in runs of CMLReID that change nothing else."""
    return {
        value
        for variant in setup.variants
        for name, value in variant.changes
        if name == field and variant == setup.variant("cmlreid", (field, value))
    }


def _sensitivity(setup: Setup, number: str) -> Table:
    name, field, values = paper.SENSITIVITIES[number]
    extra = {
        value for value in _tried(setup, field) if (field, value) not in paper.ABLATED.values()
    }
    total = [_learned_averages(setup)[TOTAL]]
    rows = [
        Row(f"{value:g}", _scores(setup.runs(setup.variant("cmlreid", (field, value))), total))
        for value in sorted({*values, *extra, setup.usual[field]})
    ]
    title = f"Table {number}. Sensitivity to {name}"
    note = f"{name} is {field}. The other tables use {setup.usual[field]:g}."
    return Table(f"table-{number}", title, name, metric_columns([TOTAL]), rows, [note])


def _analyses(setup: Setup) -> list[Table]:
    variant = _analysed(setup)
    note = f"{variant.label}, on held-out photos after the last task."
    return [
        replace(
            table,
            title=f"{table.name.replace('-', ' ').capitalize()}. {table.title}",
            notes=[note, *table.notes],
        )
        for table in analysis_tables([run.tasks[-1]["analyses"] for run in setup.runs(variant)])
    ]


def _analysed(setup: Setup) -> Variant:
    variants = [setup.variant(method) for method in ("cmlreid", "cmlreid-plus")]
    variants += [variant for variant in compared(setup) if variant.method == "cmlreid-plus"]
    return next(filter(setup.runs, variants), variants[0])


def _unseen(setup: Setup) -> Table:
    variants = compared(setup)
    sites: list[Site] = []
    for run in (run for variant in variants for run in setup.runs(variant)):
        sites += [site for site in run.unseen.values() if site not in sites]
    # Two sites of one name, with other photos or another protocol, keep a column each.
    names, seen = [], Counter[str]()
    for name in (site["name"] for site in sites):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    averages = _averages(sites)
    groups = [*([site] for site in sites), *averages.values()]
    rows = [Row(variant.label, _scores(setup.runs(variant), groups)) for variant in variants]
    note = "The paper describes this comparison and gives no figures."
    columns = metric_columns([*names, *averages])
    return Table("unseen", "Unseen sites", "Method", columns, rows, [note])


def _history(setup: Setup) -> Table:
    rows = [
        Row(label, [str(task), *cells])
        for label, matrix in histories(setup).items()
        for task, cells in enumerate(matrix, 1)
    ]
    columns = [Column("After task", is_text=True), *map(Column, setup.names)]
    return Table("history", "mAP after each task", "Method", columns, rows)


def _all_variants(setup: Setup) -> Table:
    total = [_learned_averages(setup)[TOTAL]]
    rows = [
        Row(variant.label, [sequence(variant.order), *_scores(runs, total), _forgetting(runs)])
        for variant, runs in sorted(setup.variants.items(), key=lambda item: item[0].label)
    ]
    columns = [Column("Sites", is_text=True), *metric_columns([TOTAL]), Column("mAP", "Forgetting")]
    return Table("all-runs", "Every config that was given", "Method", columns, rows)


def _with_published(setup: Setup, table: Table) -> Table:
    published = paper.PUBLISHED.get(table.name)
    in_order = table.name == "table-2" or setup.order == paper.SITES
    is_analysis = table.name in ("figure-3", "table-4", "table-5")
    same_method = not is_analysis or _analysed(setup).method in paper.METHODS
    if not (published and setup.is_papers and in_order and same_method):
        return table
    rows = []
    for row in table.rows:
        rows.append(row)
        if row.label in published:
            figures = map(Stat, published[row.label])
            cells = ["" if column.is_text else next(figures, None) for column in table.columns]
            rows.append(Row(f"{row.label} (published)", cells, "published"))
    notes = [*table.notes, *_PUBLISHED_NOTES.get(table.name, [])]
    if setup.departures.keys() - {"model.weights", "model.precision"}:
        notes.append("These runs do not use the paper's config, which the published figures do.")
    return replace(table, rows=rows, notes=notes)
