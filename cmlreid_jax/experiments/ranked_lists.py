"""The gallery photos that a run's encoder ranks first for some queries."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmlreid_jax.datasets.checks import require_scorable
from cmlreid_jax.datasets.protocol import true_pairs
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.evaluation.neighbours import nearest
from cmlreid_jax.evaluation.similarity import unit_rows
from cmlreid_jax.pipeline.embedding import embed_test_photos
from cmlreid_jax.runtime import cluster
from cmlreid_jax.runtime.hardware import build_towers
from cmlreid_jax.runtime.mesh import make_mesh, place
from cmlreid_jax.workdir.checkpoints import load_encoder


def scorable_queries(dataset: Dataset) -> np.ndarray:
    """The rows of the headline queries that keep a true match once the junk is gone."""
    trial = require_scorable(dataset)
    labels = dataset.labels
    queries, _, is_junk = true_pairs(labels[trial.query], labels[trial.gallery], trial.rule)
    return trial.query[np.unique(queries[~is_junk])]


def top_matches(
    run: str | Path, dataset: Dataset, queries: Sequence[int] | np.ndarray, k: int
) -> list[np.ndarray]:
    """For each query, the `k` closest photos of the headline gallery that are not junk.

    Queries and matches are rows of the data set's table. A short gallery gives fewer than `k`.
    """
    require_scorable(dataset)
    cluster.start()
    model, params = load_encoder(run)
    mesh, tower = make_mesh(), build_towers(model).image
    features = embed_test_photos(tower, place(params, mesh), mesh, dataset, model.size)
    return rank_gallery(dataset, features, np.asarray(queries), k)


def rank_gallery(
    dataset: Dataset, features: np.ndarray, queries: np.ndarray, k: int
) -> list[np.ndarray]:
    """`top_matches`, where `features[i]` belongs to row `dataset.test[i]`."""
    trial, labels, test = require_scorable(dataset), dataset.labels, dataset.test
    owners, photos, is_junk = true_pairs(labels[queries], labels[trial.gallery], trial.rule)
    owners, junk = owners[is_junk], photos[is_junk]
    closest = nearest(
        unit_rows(features[test.searchsorted(queries)], "query"),
        unit_rows(features[test.searchsorted(trial.gallery)], "gallery"),
        k + int(np.bincount(owners, minlength=1).max()),
    )
    return [
        trial.gallery[ranked[~np.isin(ranked, junk[owners == number])][:k]]
        for number, ranked in enumerate(closest.indices)
    ]
