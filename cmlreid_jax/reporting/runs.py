"""Finds runs in folders, and reads what a report needs of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmlreid_jax.config.fields import OPERATIONAL, flatten, to_settings
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.lifelong import Scores, Site
from cmlreid_jax.methods.registry import comparable
from cmlreid_jax.workdir.layout import Workdir

SEARCH_DEPTH = 3
_NOT_THE_DATA = ("task", "folder")


@dataclass(frozen=True)
class Run:
    path: Path
    settings: dict[str, Any]  # dotted, and only those that bear on the result
    # Each site's description, which does not depend on when it is learned or where it lies.
    learned: dict[str, Site]
    unseen: dict[str, Site]
    order: tuple[str, ...]  # empty where all the sites are learned at once
    tasks: list[dict[str, Any]]
    inherited: int
    finished: bool

    @property
    def scores(self) -> Scores:
        return self.tasks[-1]["scores"]


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """Each folder is a run, or holds runs. A run that is reached twice is listed once."""
    found: dict[Path, Path] = {}
    for folder in folders:
        inside = list(_run_folders(folder, SEARCH_DEPTH))
        if not inside:
            raise InputError(
                f"{folder} is not a run and holds none. Give the --workdir of `cmlreid train` "
                "or of `cmlreid sweep`."
            )
        for path in inside:
            found.setdefault(path.resolve(), path)
    return [_read(found[place]) for place in sorted(found)]


def is_run(folder: Path) -> bool:
    workdir = Workdir(folder)
    return workdir.description_path.exists() or workdir.results_path.exists()


def _run_folders(folder: Path, depth: int) -> Iterator[Path]:
    if is_run(folder):
        yield folder
    elif depth:
        for inner in sorted(folder.glob("[!.]*/")):
            yield from _run_folders(inner, depth - 1)


def _read(path: Path) -> Run:
    workdir = Workdir(path)
    results = workdir.results()
    # Only run.json has the photos' fingerprints, but results.json is enough to report on.
    described = results if results and not workdir.description_path.exists() else None
    described = described or workdir.description()
    try:
        settings = flatten(comparable(to_settings(described["settings"])))
        sites, tasks = described["sites"], results["tasks"] if results else []
        learned = sorted((site for site in sites if site["task"]), key=lambda site: site["task"])
        pooled = len(learned) > 1 and learned[-1]["task"] == 1
        return Run(
            path,
            {name: value for name, value in settings.items() if not name.startswith(OPERATIONAL)},
            _by_name(learned),
            _by_name([site for site in sites if not site["task"]]),
            () if pooled else tuple(site["name"] for site in learned),
            tasks,
            described["inherited_tasks"],
            results is not None and len(tasks) == results["planned_tasks"],
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is a damaged run ({error!r}). Leave it out.") from error


def _by_name(sites: list[Site]) -> dict[str, Site]:
    return {s["name"]: {k: v for k, v in s.items() if k not in _NOT_THE_DATA} for s in sites}
