"""Pictures of ranked lists. They hold people's photos, so they get a page of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cmlreid_jax.datasets.load import load_dataset
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.errors import InputError
from cmlreid_jax.experiments.ranked_lists import scorable_queries, top_matches
from cmlreid_jax.reporting.paper_tables import compared
from cmlreid_jax.reporting.photos import photo_uri
from cmlreid_jax.reporting.report import RankedLists
from cmlreid_jax.reporting.setups import Setup

QUERIES, MATCHES = 6, 10
PHOTO_SIZE = (192, 96)


def picture_lists(setups: Sequence[Setup], folders: Sequence[Path]) -> list[RankedLists]:
    """The same evenly spaced queries of each site, for the first seed of each row of Table 1."""
    models = [
        (variant.label, runs[0].path)
        for setup in setups
        for variant in compared(setup)
        if (runs := setup.runs(variant))
    ]
    if not models:
        raise InputError("--ranked-lists needs a finished run of Table 1, and there is none.")
    sites = [(dataset, scorable_queries(dataset)) for dataset in map(load_dataset, folders)]
    sections = []
    for dataset, scorable in sites:
        queries = np.unique(scorable[np.linspace(0, len(scorable) - 1, QUERIES, dtype=int)])
        for label, path in models:
            ranked = zip(queries, top_matches(path, dataset, queries, MATCHES), strict=True)
            lists = [[_photo(dataset, row, q) for row in (q, *matches)] for q, matches in ranked]
            sections.append((f"{dataset.name}: {label} ({path.resolve().name})", lists))
    return sections


def _photo(dataset: Dataset, row: int, query: int) -> dict[str, Any]:
    return {
        "uri": photo_uri(dataset, row, PHOTO_SIZE),
        "person": dataset.person_names[row],
        "right": dataset.labels.people[row] == dataset.labels.people[query],
    }
