"""Exact nearest neighbours by cosine similarity, in bounded memory."""

from typing import NamedTuple

import numpy as np

from cmlreid_jax.evaluation.similarity import for_each_row, similarity_blocks


class Neighbours(NamedTuple):
    indices: np.ndarray  # (queries, k) rows of the gallery, closest first
    similarities: np.ndarray  # (queries, k)
    farthest: np.ndarray  # (queries,) the lowest similarity in the whole gallery


def nearest(queries: np.ndarray, gallery: np.ndarray, k: int) -> Neighbours:
    """The `k` closest rows of `gallery`, or all if it has fewer. Of a tie, the earlier comes first.

    Both arrays hold finite float32 rows of length 1. The gallery has a row, and `k` is at least 1.
    """
    k = min(k, len(gallery))
    parts = []
    for _, block in similarity_blocks(queries, gallery, stay_on_accelerator=True):
        if isinstance(block, np.ndarray):
            parts.append(_top(block, k))
        else:
            from cmlreid_jax.evaluation import device

            parts.append(Neighbours(*device.top(block, k)))
    return Neighbours(*(np.concatenate(part)[: len(queries)] for part in zip(*parts, strict=True)))


def _top(block: np.ndarray, k: int) -> Neighbours:
    indices = np.empty((len(block), k), np.int32)
    farthest = np.empty(len(block), np.float32)
    # The k-th best of a sample is a floor that few values reach; this stride balances the two.
    stride = max(1, int((block.shape[1] / k) ** 0.5) // 4)

    def select(row: int) -> None:
        values = block[row]
        contenders = np.flatnonzero(values >= np.partition(values[::stride], -k)[-k])
        indices[row] = contenders[np.argsort(-values[contenders], kind="stable")[:k]]
        farthest[row] = values.min()

    for_each_row(select, block)
    return Neighbours(indices, np.take_along_axis(block, indices, axis=1), farthest)
