"""The exact best matches of some queries, across the parts of an index."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.neighbours import nearest
from cmlreid_jax.serving.store import Contents


class Match(NamedTuple):
    path: str
    similarity: float  # cosine


def closest(
    contents: Contents, queries: np.ndarray, k: int, threshold: float | None
) -> list[list[Match]]:
    if not contents.parts or not len(queries):
        return [[] for _ in queries]
    found = [nearest(queries, part.vectors, k) for part in contents.parts]
    owners = np.repeat(np.arange(len(found)), [part.indices.shape[1] for part in found])
    rows = np.hstack([part.indices for part in found])
    # Rounding can take a cosine a little past 1.
    similarities = np.hstack([part.similarities for part in found]).clip(-1, 1)
    least = contents.threshold if threshold is None else threshold

    def matches(query: int) -> Iterator[Match]:
        for column in np.argsort(-similarities[query], kind="stable")[:k]:
            similarity = float(similarities[query, column])
            if least is None or similarity >= least:
                record = contents.parts[owners[column]].photos[rows[query, column]]
                yield Match(os.fsdecode(record["path"]), similarity)

    return [list(matches(query)) for query in range(len(queries))]


def check_search(k: int, threshold: float | None) -> None:
    if k < 1:
        raise InputError(f"The number of matches to return is at least 1, not {k}.")
    check_threshold(threshold)


def check_threshold(similarity: float | None) -> None:
    if similarity is not None and not -1 <= similarity <= 1:
        raise InputError(
            f"A threshold is a cosine similarity from -1 to 1, not {similarity}. "
            "`cmlreid evaluate` reports one."
        )
