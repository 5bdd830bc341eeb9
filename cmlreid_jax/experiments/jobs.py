"""The paper's tables as lists of runs. No JAX."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cmlreid_jax.config.fields import flatten, to_settings
from cmlreid_jax.config.settings import Settings, site_names
from cmlreid_jax.errors import InputError
from cmlreid_jax.reporting import paper

DEFAULT_SEEDS = 3


class Experiment(NamedTuple):
    method: str = "cmlreid"
    order: str | None = None  # Table 2's number; None is the order that was given
    tag: str = ""  # names the change
    change: tuple[str, Any] | None = None


_METHODS = [Experiment(method) for method in (*paper.METHODS, *paper.EXTRA_METHODS)]
_PAPER_ORDERS = paper.six_orders(paper.SITES)
TABLES = {
    "1": _METHODS,
    "2": [Experiment(method, order) for order in _PAPER_ORDERS for method in paper.ORDER_METHODS],
    "3": [Experiment(), *(Experiment(tag=tag, change=c) for tag, c in paper.ABLATED.items())],
    "4": [Experiment()],
    "5": [Experiment()],
    **{
        number: [Experiment(tag=f"{name}-{value:g}", change=(field, value)) for value in values]
        for number, (name, field, values) in paper.SENSITIVITIES.items()
    },
    "figure-3": [Experiment()],
    "figure-4": [Experiment()],
    "unseen": _METHODS,
}


@dataclass(frozen=True)
class Job:
    name: str  # of its folder
    settings: Settings
    data: tuple[Path, ...]  # empty where the settings name the sites
    unseen: tuple[Path, ...]


def expand(
    tables: Sequence[str],
    settings: Settings,
    seeds: Sequence[int] = (),
    data: Sequence[Path] = (),
    unseen: Sequence[Path] = (),
) -> list[Job]:
    """Each distinct run of `tables` once, seed by seed, so that a later seed renumbers nothing."""
    names = [_table_name(table) for table in tables]
    if "unseen" in names and not (unseen or (settings.data.unseen and not data)):
        raise InputError("The unseen table needs sites to score. Give them with --unseen.")
    wanted = [name for name in TABLES if name in names or "all" in names]
    given, orders = _orders(settings, data, all_six="2" in wanted)

    base, jobs = flatten(settings), {}
    for seed in seeds or range(settings.seed, settings.seed + DEFAULT_SEEDS):
        for method, order, tag, change in (row for name in wanted for row in TABLES[name]):
            values, number = base | {"method": method, "seed": seed}, order or given
            parts = [method, f"order-{number}", f"seed-{seed}"]
            if change and change not in base.items():
                values[change[0]] = change[1]
                parts.insert(1, tag)
            if not data:
                values["data.order"] = " ".join(orders[number])
            name, folders = "_".join(parts), orders[number] if data else ()
            jobs[name] = Job(name, to_settings(values), folders, tuple(unseen))
    return list(jobs.values())


def _table_name(table: str) -> str:
    """Accepts what people type: 1, table-1, Figure3."""
    bare = table.lower().replace("-", "").replace(" ", "").removeprefix("table")
    for name in (*TABLES, "all"):
        if bare == name.replace("-", ""):
            return name
    if bare == "8":
        raise InputError("Table 8 comes from people's answers. Use `cmlreid study`.")
    raise InputError(f"There is no table '{table}'. Use {', '.join(TABLES)} or all.")


def _orders(
    settings: Settings, data: Sequence[Path], all_six: bool
) -> tuple[str, dict[str, tuple[Any, ...]]]:
    """The number of the order that was given, and the orders by number: folders, or names."""
    sites = tuple(data or site_names(settings.data.order))
    if not sites:
        raise InputError("There is nothing to learn. Give the sites' folders with --data.")
    for number, order in _PAPER_ORDERS.items():
        if sites == order:
            return number, _PAPER_ORDERS
    if all_six and len(sites) != len(paper.SITES):
        raise InputError(
            f"Table 2 permutes four sites (SC, CC, SC, CC), and there are {len(sites)}. "
            "Give four, or name the other tables: cmlreid sweep 1 3 6 7."
        )
    return "1", paper.six_orders(sites) if all_six else {"1": sites}
