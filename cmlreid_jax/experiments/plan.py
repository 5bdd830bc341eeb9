"""A request to train becomes a plan: which sites, in which order, continuing what. No JAX."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cmlreid_jax.config.fields import differences
from cmlreid_jax.config.settings import Settings, site_names
from cmlreid_jax.datasets.checks import require_scorable
from cmlreid_jax.datasets.load import find_dataset, first_split_only, load_dataset
from cmlreid_jax.datasets.summary import describe
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.errors import InputError
from cmlreid_jax.methods.registry import find_method
from cmlreid_jax.workdir.layout import Workdir

# These shape the train state, which a continued run inherits.
_INHERITED = (
    "model.architecture",
    "model.weights",
    "model.height",
    "model.width",
    "casp.context_width",
    "casp.dynamic_context",
    "casp.modulation_tokens",
    "casp.phrase",
    "akfp.enabled",
)


@dataclass(frozen=True)
class Request:
    """With no `data` and no `parent`, the config's own sites are looked up under its data root."""

    settings: Settings
    workdir: Path
    data: tuple[Path, ...] = ()
    unseen: tuple[Path, ...] = ()
    parent: Path | None = None  # a finished run to continue
    rescore: tuple[Path, ...] = ()  # the parent's sites whose test photos are at hand
    score_before: bool = False  # also score the encoder that the run starts from
    note: str = ""  # shown at the top of the report


@dataclass(frozen=True)
class Plan:
    request: Request
    # What run.json says of each site. "task" counts from 1, and is None for an unseen site.
    sites: tuple[dict[str, Any], ...]
    datasets: dict[str, Dataset]  # A finished site whose photos are gone has none.
    inherited: int  # tasks that the parent finished

    @property
    def task_count(self) -> int:
        return max(site["task"] or 0 for site in self.sites)

    def at_hand(self, tasks: Sequence[int | None]) -> list[Dataset]:
        names = (site["name"] for site in self.sites if site["task"] in tasks)
        return [self.datasets[name] for name in names if name in self.datasets]


def make_plan(request: Request) -> Plan:
    settings, workdir = request.settings, Workdir(request.workdir)
    pooled = find_method(settings.method).pools_sites
    recorded = workdir.description()["sites"] if workdir.description_path.exists() else []
    old = _inherited_sites(request)
    inherited = max((site["task"] for site in old.values()), default=0)
    finished = max(workdir.finished_tasks(), default=inherited)
    sites, datasets = dict(old), {}

    def add(folder: Path, task: int | None) -> None:
        place = str(folder.resolve())
        try:
            cap = settings.data.max_train_people
            dataset = load_dataset(folder, max_train_people=cap, all_splits=True)
        except InputError:
            # A resumed run goes on without the photos that it would only have scored.
            for site in recorded:
                is_here = site["folder"] == place or site["name"] == folder.name
                if is_here and (site["task"] or 0) <= finished:
                    sites[site["name"]] = site
                    return
            raise
        if task or dataset.name in old:
            dataset = first_split_only(dataset)
        if dataset.name in datasets or (dataset.name in old and task):
            raise InputError(
                f"{folder} would be a second site named '{dataset.name}'. Rename its folder"
                + (", or give it with --rescore if it is the old one." if old else ".")
            )
        if folder in request.rescore and dataset.name not in old:
            raise InputError(
                f"--rescore {folder}: the run has not learned a site named '{dataset.name}'. "
                + (f"Rename the folder to one of {', '.join(old)}." if old else "Give --from.")
            )
        datasets[dataset.name] = dataset
        fresh = {**describe(dataset), "task": task}
        now = {"query": fresh["query"], "gallery": fresh["gallery"], "folder": place}
        sites[dataset.name] = {**old.get(dataset.name, fresh), **now}

    learned, unseen = _folders(request, recorded)
    for number, folder in enumerate(learned):
        add(folder, inherited + 1 + (0 if pooled else number))
    for folder in (*request.rescore, *unseen):
        add(folder, None)

    plan = Plan(request, tuple(sites.values()), datasets, inherited)
    for dataset in plan.at_hand(range(finished + 1, plan.task_count + 1)):
        _require_batch(dataset, settings)
    for dataset in plan.at_hand([None]):
        require_scorable(dataset)
    return plan


def _folders(
    request: Request, recorded: Sequence[dict[str, Any]]
) -> tuple[Sequence[Path], Sequence[Path]]:
    data = request.settings.data
    if request.data:
        return request.data, request.unseen
    if request.parent or not data.order:
        raise InputError("There is nothing to learn. Give the sites' folders with --data.")
    # A resumed run goes back to where it found a set, so that a finished one may be deleted.
    places = {site["name"]: Path(site["folder"]) for site in recorded}

    def find(name: str) -> Path:
        try:
            return find_dataset(Path(data.root).expanduser(), name)
        except InputError:
            if name in places and not places[name].exists():
                return places[name]
            raise

    order, unseen = site_names(data.order), site_names(data.unseen)
    if repeated := [name for name, count in Counter(order + unseen).items() if count > 1]:
        raise InputError(f"data.order and data.unseen name {repeated[0]} twice.")
    return list(map(find, order)), request.unseen or list(map(find, unseen))


def _inherited_sites(request: Request) -> dict[str, dict[str, Any]]:
    if request.parent is None:
        return {}
    parent = Workdir(request.parent)
    if request.workdir.resolve().is_relative_to(parent.path.resolve()):
        raise InputError(f"--workdir must lie outside {parent.path}, which --from never changes.")
    sites, before = parent.description()["sites"], parent.settings()
    if not parent.is_finished():
        raise InputError(f"{parent.path} is not finished. Run its own command again first.")
    changed = differences(before, request.settings)
    fixed = [name for name in changed if name in _INHERITED]
    if find_method(before.method).module != find_method(request.settings.method).module:
        fixed.append("method")
    if fixed:
        listed = "; ".join(f"{name} is {changed[name][0]!r} there" for name in fixed)
        raise InputError(
            f"This config cannot continue {parent.path}: {listed}. Leave those fields as they are."
        )
    return {site["name"]: site for site in sites if site["task"]}


def _require_batch(dataset: Dataset, settings: Settings) -> None:
    people = len(np.unique(dataset.labels.people[dataset.train]))
    if people < settings.batch.people:
        way_out = (
            f"Add people, or set --config.batch.people={people}."
            if people > 1
            else "Add people, or give it with --unseen to score it only."
        )
        raise InputError(
            f"'{dataset.name}' has {people} people to train on, and a batch needs "
            f"{settings.batch.people}. {way_out}"
        )
