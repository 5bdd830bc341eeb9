"""What results record about a data set: its description, and a hash of its photos."""

import hashlib
import json
from typing import Any

import numpy as np

from cmlreid_jax.datasets.catalogue import Counts, official_counts
from cmlreid_jax.datasets.reading import map_rows
from cmlreid_jax.datasets.table import DISTRACTOR, Dataset


def split_rows(dataset: Dataset) -> dict[str, np.ndarray]:
    """The rows of each split in the headline setting, with its unscorable queries."""
    trial, none = dataset.headline, np.empty(0, np.int64)
    query, gallery = (trial.query, trial.gallery) if trial else (none, none)
    return {"train": dataset.train, "query": query, "gallery": gallery}


def split_counts(dataset: Dataset) -> Counts:
    return {
        split: {
            "images": len(rows),
            "people": len({dataset.person_names[row] for row in rows} - {DISTRACTOR}),
        }
        for split, rows in split_rows(dataset).items()
    }


def describe(dataset: Dataset) -> dict[str, Any]:
    counts = split_counts(dataset)
    return {
        "name": dataset.name,
        "release": dataset.release,
        "protocol": dataset.protocol,
        "known": dataset.known,
        "official": counts == official_counts(dataset),
        "state": dataset.state,
        **counts,
    }


def fingerprint(dataset: Dataset, rows: np.ndarray) -> str:
    """A hash of the rows' paths, labels, parts in the headline setting, and image bytes.

    Other rows have no effect, so the test rows keep theirs when the training rows are removed.
    """
    labels = dataset.labels[rows]
    table = [
        [dataset.paths[row] for row in rows],
        [dataset.person_names[row] for row in rows],
        _by_first_use(labels.cameras),
        _by_first_use(labels.outfits),
        [np.isin(rows, part).tolist() for part in split_rows(dataset).values()],
    ]
    total = hashlib.sha256(json.dumps(table).encode())
    for digest in map_rows(
        lambda row: hashlib.sha256(dataset.read(row)).digest(), rows, f"Hashing {dataset.name}"
    ):
        total.update(digest)
    return total.hexdigest()


def _by_first_use(labels: np.ndarray) -> list[int]:
    numbers: dict[int, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels.tolist()]
