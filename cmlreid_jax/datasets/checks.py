"""What would spoil a run (problems), and what is only worth knowing (notes)."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from cmlreid_jax.datasets.catalogue import official_counts
from cmlreid_jax.datasets.images import open_image
from cmlreid_jax.datasets.listing import some_of
from cmlreid_jax.datasets.protocol import count_scorable
from cmlreid_jax.datasets.reading import map_rows
from cmlreid_jax.datasets.summary import describe, split_counts
from cmlreid_jax.datasets.table import DISTRACTOR, TEN_SPLITS, Dataset, Trial
from cmlreid_jax.errors import InputError

_PROBLEMS_IN_A_MESSAGE = 20


def require_usable(dataset: Dataset, rows: np.ndarray) -> None:
    """Raises one `InputError` that lists the problems. Opens no photo outside `rows`."""
    found = problems(dataset, rows)
    if not found:
        return
    lines = [f"  - {problem}" for problem in found[:_PROBLEMS_IN_A_MESSAGE]]
    if len(found) > len(lines):
        lines.append(f"  `cmlreid check-data` lists the other {len(found) - len(lines):,}.")
    raise InputError("\n".join([f"{dataset.source or dataset.name} cannot be used:", *lines]))


def require_scorable(dataset: Dataset) -> Trial:
    """The first trial of the headline setting, or an `InputError` that says why there is none."""
    if not dataset.settings:
        raise InputError(
            f"{dataset.name} has no query that can be scored. {_why_unscorable(dataset)} "
            "`cmlreid check-data` shows its counts."
        )
    return next(iter(dataset.settings.values()))[0]


def rows_to_open(dataset: Dataset, which: Literal["all", "test", "none"]) -> np.ndarray:
    every = np.arange(len(dataset.paths))
    return {"all": every, "test": np.setdiff1d(every, dataset.train), "none": every[:0]}[which]


def report(dataset: Dataset, rows: np.ndarray) -> dict[str, Any]:
    """All that `check-data` prints. A setting with several trials shows its first."""
    return {
        **describe(dataset),
        "official_counts": official_counts(dataset),
        "setting": next(iter(dataset.settings), None),
        "settings": {
            name: {
                "trials": len(trials),
                "queries": len(trials[0].query),
                "scorable": _scorable(dataset, trials[0]),
                "gallery": len(trials[0].gallery),
            }
            for name, trials in dataset.settings.items()
        },
        "opened": len(rows),
        "notes": notes(dataset),
        "problems": problems(dataset, rows),
    }


def problems(dataset: Dataset, rows: np.ndarray) -> list[str]:
    found = []
    if not len(dataset.train) and not dataset.settings:
        found.append(f"There are no photos to train on. {_why_unscorable(dataset)}")
    if shared := _people_on_both_sides(dataset):
        found.append(
            f"People in both the training and the test split would inflate the scores "
            f"({len(shared):,}): {some_of(shared, 20)}. Keep each person on one side, or give "
            "different people different ids."
        )
    return [*found, *dataset.faults, *_unreadable(dataset, rows)]


def notes(dataset: Dataset) -> list[str]:
    found = list(dataset.remarks)
    if dataset.max_train_people:
        found.append(f"Training is cut to the first {dataset.max_train_people} people.")
    counts = split_counts(dataset)
    for split, official in (official_counts(dataset) or {}).items():
        if counts[split] != official and not (split == "train" and dataset.max_train_people):
            found.append(
                f"The {split} split has {_size(counts[split])}, and the official one has "
                f"{_size(official)}. Scores cannot be compared with published ones."
            )
    if not dataset.settings and len(dataset.train):
        found.append(f"The site can be trained on, but not scored. {_why_unscorable(dataset)}")
    for name, (trial, *_) in list(dataset.settings.items())[:1]:
        if skipped := len(trial.query) - _scorable(dataset, trial):
            found.append(
                f"{skipped:,} of {len(trial.query):,} queries have no true match in the {name} "
                "setting, and are left out of its scores."
            )
    return found


def _size(count: dict[str, int]) -> str:
    return f"{count['images']:,} images of {count['people']:,} people"


def _scorable(dataset: Dataset, trial: Trial) -> int:
    return count_scorable(dataset.labels[trial.query], dataset.labels[trial.gallery], trial.rule)


def _why_unscorable(dataset: Dataset) -> str:
    trial = dataset.unscorable
    if trial is None or not len(trial.query) or not len(trial.gallery):
        return "Scoring needs both query and gallery photos."
    if not np.isin(dataset.labels.people[trial.query], dataset.labels.people[trial.gallery]).any():
        return "No query's person is in the gallery. Give a person the same id in both."
    return (
        "Every match is the query's own photo or comes from its camera, and so is junk. Add "
        "photos from another camera or, if there is only one, use a manifest with no camera column."
    )


def _people_on_both_sides(dataset: Dataset) -> list[str]:
    tested = {
        dataset.person_names[row]
        for name, trials in dataset.settings.items()
        if name != TEN_SPLITS
        for trial in trials
        for row in np.concatenate([trial.query, trial.gallery])
    }
    return sorted(tested & {dataset.person_names[row] for row in dataset.train} - {DISTRACTOR})


def _unreadable(dataset: Dataset, rows: np.ndarray) -> list[str]:
    folder = Path(dataset.source)

    def complaint(row: int) -> str | None:
        try:
            open_image(dataset.read(row), str(folder / dataset.paths[row]), thumbnail=True)
        except InputError as error:
            return str(error)
        return None

    # A photo that is both a query and in the gallery is named once.
    return list(dict.fromkeys(filter(None, map_rows(complaint, rows, f"Checking {dataset.name}"))))
