"""Which runs may share a table, and which are seeds of one experiment.

A set-up is the sites, the model and the budget. Within it, a variant is a method, an order, and
the fields that the experiments vary. Only runs of one variant are ever averaged.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

from cmlreid_jax.config.fields import flatten
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.reporting import paper
from cmlreid_jax.reporting.runs import Run

Order = tuple[str, ...]
Change = tuple[str, Any]

DEFAULTS = flatten(Settings())
_VARIED = (
    *(field for field, _ in paper.ABLATED.values()),
    *(field for _, field, _ in paper.SENSITIVITIES.values()),
    "retention.",
)
# The run's own list of sites says what data.order and data.unseen came to.
_APART = ("method", "seed", "data.order", "data.unseen")


class Variant(NamedTuple):
    method: str
    changes: tuple[Change, ...]  # from the set-up's usual values
    order: Order

    @property
    def label(self) -> str:
        name = (paper.METHODS | paper.EXTRA_METHODS).get(self.method, self.method)
        return ", ".join([name, *(f"{field}={value}" for field, value in self.changes)])


class Setup:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.sites = runs[0].learned
        self.usual = _usual_values(runs)
        self.settings = {**_fixed_settings(runs[0]), **self.usual}
        self.left_out: list[str] = []
        # The finished runs of each variant that was started, one for each seed.
        self.variants: dict[Variant, list[Run]] = {}
        # Of two runs with one seed, the one that was scored on more sites is kept.
        for run in sorted(runs, key=lambda run: (run.settings["seed"], -len(run.unseen))):
            self._add(run)
        self.finished = [run for seeds in self.variants.values() for run in seeds]

        self.counts = Counter(variant.order for variant in self.variants if variant.order)
        self.has_paper_sites = set(self.sites) == set(paper.SITES)
        self.orders = self._numbered_orders()
        self.order = self._main_order()

    def variant(self, method: str, *changes: Change, order: Order | None = None) -> Variant:
        real = tuple(change for change in changes if change not in self.usual.items())
        return Variant(method, real, self.order if order is None else order)

    def runs(self, variant: Variant) -> list[Run]:
        """Runs that pool the sites have no order, and so stand beside every order."""
        return self.variants.get(variant) or self.variants.get(variant._replace(order=()), [])

    @property
    def names(self) -> Order:
        return self.order or tuple(self.sites)

    @property
    def is_papers(self) -> bool:
        """Whether this is the paper's data, whole, and CLIP."""
        return (
            self.has_paper_sites
            and all(site["known"] and site["official"] for site in self.sites.values())
            and self.settings["model.architecture"] == DEFAULTS["model.architecture"]
            and self.settings["model.weights"] != "random"
        )

    @property
    def departures(self) -> dict[str, Any]:
        """The settings that are not the `paper` config's."""
        return {name: value for name, value in self.settings.items() if value != DEFAULTS[name]}

    def _add(self, run: Run) -> None:
        changes = tuple(item for item in _varied_settings(run) if item not in self.usual.items())
        seeds = self.variants.setdefault(Variant(run.settings["method"], changes, run.order), [])
        if not run.finished:
            self.left_out.append(f"{run.path} is unfinished, and is left out.")
        elif seeds and seeds[-1].settings["seed"] == run.settings["seed"]:
            self.left_out.append(
                f"{run.path} has the config and seed of {seeds[-1].path}, and is left out."
            )
        else:
            seeds.append(run)

    def _numbered_orders(self) -> dict[str, Order]:
        """Table 2's orders. For other sites than the paper's, the numbering that fits the runs."""
        if self.has_paper_sites:
            return paper.six_orders(paper.SITES)
        if len(self.sites) != len(paper.SITES):
            return {}
        candidates = [
            paper.six_orders(names)
            for names in permutations(self.sites)
            if tuple(self.sites[name]["state"] for name in names) == paper.SITE_STATES
        ]

        def fit(orders: dict[str, Order]) -> list[int]:
            counts = [self.counts[order] for order in orders.values()]
            return [sum(map(bool, counts)), *counts]

        return max(candidates, key=fit, default={})

    def _main_order(self) -> Order:
        """The order of every table but Table 2: the paper's own, or the one with most variants."""
        first = self.orders.get("1")
        if self.has_paper_sites and (first in self.counts or not self.counts):
            return paper.SITES
        return max(self.counts, key=lambda order: (self.counts[order], order == first), default=())


def group_runs(runs: Sequence[Run]) -> list[Setup]:
    """The set-up with most runs comes first."""
    groups = defaultdict(list)
    for run in runs:
        # A parent's config is not on record, so continued runs compare only if they share one.
        parent = [task["scores"] for task in run.tasks[: run.inherited]]
        identity = [_fixed_settings(run), run.learned, run.inherited, parent]
        groups[json.dumps(identity, sort_keys=True)].append(run)
    return [Setup(group) for group in sorted(groups.values(), key=len, reverse=True)]


def _fixed_settings(run: Run) -> dict[str, Any]:
    return {k: v for k, v in run.settings.items() if k not in _APART and not k.startswith(_VARIED)}


def _varied_settings(run: Run) -> tuple[Change, ...]:
    return tuple(item for item in run.settings.items() if item[0].startswith(_VARIED))


def _usual_values(runs: Sequence[Run]) -> dict[str, Any]:
    """The paper's values, unless a whole sweep had another: most variants share it, and two do."""
    variants = {(run.settings["method"], run.order, _varied_settings(run)) for run in runs}
    counts = Counter(
        (field, value)
        for _, _, changes in variants
        for field, value in changes
        if value or not field.startswith("retention.")  # A switch that is off is an ablation.
    )
    usual = {field: DEFAULTS[field] for field, _ in _varied_settings(runs[0])}
    return usual | dict(
        change
        for change, count in counts.items()
        if count > max(1, len(variants) / 2) and change not in paper.ABLATED.values()
    )
