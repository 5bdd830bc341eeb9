"""Figures 3 and 4 and Tables 4 and 5, from a method's readings of held-out photos."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict

from cmlreid_jax.datasets.table import STATES, Dataset

_CLASSIFIERS = {"context_state": "context_encoder", "projection_weights": "state_classifier"}


def analyse_site(
    dataset: Dataset, features: np.ndarray, readings: Mapping[str, np.ndarray]
) -> dict[tuple[str, ...], float]:
    """One site's share of `combine`. Row i of each array belongs to `dataset.test[i]`."""
    people = dataset.labels.people[dataset.test]
    groups: dict[str, np.ndarray] = {dataset.state: np.ones(len(people), bool)}
    if dataset.state == "CC":
        worn = np.unique(np.stack([dataset.labels.people, dataset.labels.outfits]), axis=1)[0]
        wearers, outfits = np.unique(worn, return_counts=True)
        if (ambiguous := np.isin(people, wearers[outfits == 1])).any():
            groups["ambiguous"] = ambiguous

    found: dict[tuple[str, ...], Any] = {}
    for reading, classifier in _CLASSIFIERS.items():
        if reading in readings:
            right = readings[reading].argmax(1) == STATES.index(dataset.state)
            found["state_accuracy", classifier, dataset.state] = 100 * right.mean()
    for reading in readings.keys() & {"concept_similarity", "projection_weights"}:
        for group, rows in groups.items():
            for state, mean in zip(STATES, readings[reading][rows].mean(0), strict=True):
                found[reading, group, state] = mean
    # Distractors share a label without being one person, and no query has it.
    queries = np.concatenate([t.query for trials in dataset.settings.values() for t in trials])
    named = np.isin(people, dataset.labels.people[queries])
    for space, vectors in {"f_v": features, "f_proj": readings.get("projected")}.items():
        if vectors is not None:
            for kind, distance in class_distances(vectors[named], people[named]).items():
                found["distances", space, dataset.state, kind] = distance
    return {key: float(value) for key, value in found.items()}


def combine(sites: Sequence[Mapping[tuple[str, ...], float]]) -> dict[str, Any]:
    """Nested means, in which each site that has a figure weighs the same."""
    values = defaultdict(list)
    for site in sites:
        for key, value in site.items():
            values[key].append(value)
    return unflatten_dict({key: float(np.mean(values[key])) for key in sorted(values)})


def class_distances(vectors: np.ndarray, people: np.ndarray) -> dict[str, float]:
    """The mean cosine distance over all pairs of one person, and of two, without listing them."""
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    order = np.argsort(people, kind="stable")
    _, starts, counts = np.unique(people[order], return_index=True, return_counts=True)
    sums = np.add.reduceat(units[order], starts, dtype=np.float64)
    within, pairs_within = (sums**2).sum(), (counts**2).sum()
    totals = {
        "intra": (within - len(units), pairs_within - len(units)),
        "inter": ((sums.sum(0) ** 2).sum() - within, len(units) ** 2 - pairs_within),
    }
    return {kind: 1 - total / pairs for kind, (total, pairs) in totals.items() if pairs}
