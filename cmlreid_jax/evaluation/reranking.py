"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), with sparse matrices for its sets."""

import numpy as np
from scipy.sparse import csr_array

from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.neighbours import nearest
from cmlreid_jax.evaluation.similarity import Blocks, similarity_blocks

K1 = 20
K2 = 6
LAMBDA = 0.3
MAX_PHOTOS = 200_000
_PAIRS_AT_ONCE = 1024


def reranked_blocks(query: np.ndarray, gallery: np.ndarray) -> Blocks:
    """Like `similarity_blocks`, but each value is minus the re-ranked distance."""
    if (count := len(query) + len(gallery)) > MAX_PHOTOS:
        raise InputError(
            f"Re-ranking takes up to {MAX_PHOTOS:,} query and gallery photos together; these "
            f"{count:,} would need {count**2 / 1e9:,.0f} billion comparisons. "
            "Score without re-ranking, or use fewer photos."
        )
    photos = np.concatenate([query, gallery])
    neighbours, _, farthest = nearest(photos, photos, K1 + 1)
    # The squared Euclidean distance as a share of the photo's largest is (1 - cosine) * scale.
    scales = 1 / np.maximum(1 - farthest, 1e-6)

    encodings = _encode(photos, _expanded_sets(neighbours), scales)
    closest = neighbours[:, :K2]
    encodings = (_as_sets(closest) @ encodings) / closest.shape[1]  # local query expansion
    holders = encodings[len(query) :].T.tocsr()

    for rows, cosines in similarity_blocks(query, gallery):
        block = cosines - 1
        block *= LAMBDA * scales[rows, None]
        for row, values in enumerate(block, rows.start):
            values -= (1 - LAMBDA) * _jaccard_distances(encodings, row, holders)
        yield rows, block


def _as_sets(neighbours: np.ndarray) -> csr_array:
    """Row i holds a 1 in the column of each of `neighbours[i]`."""
    count, k = neighbours.shape
    starts = np.arange(count + 1, dtype=np.int32) * k
    ones = np.ones(count * k, np.float32)
    return csr_array((ones, neighbours.flatten(), starts), shape=(count, count))


def _reciprocal_sets(neighbours: np.ndarray) -> csr_array:
    forward = _as_sets(neighbours)
    return forward.multiply(forward.T).tocsr()


def _expanded_sets(neighbours: np.ndarray) -> csr_array:
    """Eq. 4: a member's own smaller set joins if over two thirds of it is in the set already."""
    sets = _reciprocal_sets(neighbours)
    halves = _reciprocal_sets(neighbours[:, : K1 // 2 + 1])
    joins = (sets @ halves.T).multiply(sets).tocsr()
    joins.data = (3 * joins.data > 2 * halves.sum(axis=1)[joins.indices]).astype(np.float32)
    return sets + joins @ halves


def _encode(photos: np.ndarray, sets: csr_array, scales: np.ndarray) -> csr_array:
    """Eq. 7: each member of a photo's set weighs exp(-distance), and the weights sum to 1."""
    rows, columns = sets.nonzero()
    cosines = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _PAIRS_AT_ONCE):
        pairs = slice(start, start + _PAIRS_AT_ONCE)
        cosines[pairs] = np.vecdot(photos[rows[pairs]], photos[columns[pairs]])
    weights = np.exp((cosines - 1) * scales[rows])
    weights /= np.bincount(rows, weights)[rows]
    return csr_array((weights, (rows, columns)), shape=sets.shape)


def _jaccard_distances(encodings: csr_array, row: int, holders: csr_array) -> np.ndarray:
    """Eq. 10. Row j of `holders` has each gallery photo's weight for photo j."""
    own = slice(encodings.indptr[row], encodings.indptr[row + 1])
    others = holders[encodings.indices[own]]
    smaller = np.minimum(others.data, np.repeat(encodings.data[own], np.diff(others.indptr)))
    shared = np.bincount(others.indices, smaller, minlength=holders.shape[1]).astype(np.float32)
    return 1 - shared / (2 - shared)
