import numpy as np
import pytest

from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation import reranking
from cmlreid_jax.evaluation.neighbours import nearest
from cmlreid_jax.evaluation.similarity import unit_rows


def dense_distances(query, gallery, k1=20, k2=6, weight=0.3):
    """The paper's equations with Python sets and full float64 matrices."""
    photos = np.concatenate([query, gallery]).astype(np.float64)
    distances = np.square(photos[:, None] - photos).sum(axis=2)
    distances /= distances.max(axis=1, keepdims=True)
    order = np.argsort(distances, axis=1, kind="stable")

    def reciprocal(photo, k):
        return {other for other in order[photo, : k + 1] if photo in order[other, : k + 1]}

    encodings = np.zeros_like(distances)
    for photo in range(len(photos)):
        core = reciprocal(photo, k1)
        halves = [reciprocal(member, k1 // 2) for member in core]
        members = list(core.union(*(x for x in halves if len(x & core) > 2 / 3 * len(x))))
        weights = np.exp(-distances[photo, members])
        encodings[photo, members] = weights / weights.sum()
    encodings = encodings[order[:, :k2]].mean(axis=1)
    left, right = encodings[: len(query), None], encodings[len(query) :]
    jaccard = 1 - np.minimum(left, right).sum(axis=2) / np.maximum(left, right).sum(axis=2)
    return (1 - weight) * jaccard + weight * distances[: len(query), len(query) :]


def sparse_distances(query, gallery):
    return -np.concatenate([block for _, block in reranking.reranked_blocks(query, gallery)])


@pytest.mark.parametrize(("queries", "photos"), [(31, 150), (2, 3)])
def test_equals_the_dense_version(every_path, queries, photos):
    random = np.random.default_rng(0)
    centres = random.normal(size=(12, 8))[random.integers(0, 12, queries + photos)]
    features = unit_rows(centres + 0.7 * random.normal(size=centres.shape), "test")
    query, gallery = np.split(features, [queries])
    np.testing.assert_allclose(
        sparse_distances(query, gallery), dense_distances(query, gallery), atol=1e-5
    )


@pytest.mark.parametrize("value", [0.0, 0.5])
def test_identical_photos_give_finite_distances(value):
    features = np.full((60, 4), value, np.float32)
    assert np.isfinite(sparse_distances(features[:5], features[5:])).all()


def test_too_many_photos_are_refused_before_any_work():
    features = np.zeros((100_001, 1), np.float32)
    with pytest.raises(InputError, match=r"up to 200,000 .* 200,002"):
        sparse_distances(features, features)


@pytest.mark.parametrize("k", [3, 1000])
def test_nearest_equals_a_stable_sort(every_path, k):
    features = np.random.default_rng(0).choice(np.float32([-0.25, 0.25]), (707, 16))
    queries, gallery = np.split(features, [7])
    cosines = queries @ gallery.T
    found = nearest(queries, gallery, k)
    np.testing.assert_array_equal(found.indices, np.argsort(-cosines, kind="stable")[:, :k])
    np.testing.assert_array_equal(found.similarities, -np.sort(-cosines)[:, :k])
    np.testing.assert_array_equal(found.farthest, cosines.min(axis=1))
