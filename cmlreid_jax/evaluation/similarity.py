"""Cosine similarities of every query with every gallery photo, a block of queries at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from cmlreid_jax.cores import usable_cores
from cmlreid_jax.errors import InputError

BLOCK_SIMILARITIES = 2**26  # 256 MB
# Up to here NumPy is done before JAX has started and compiled.
SMALL_SIMILARITIES = 2**24

# (queries, gallery) float32: a NumPy array, or a JAX array that is still on an accelerator.
Block = Any
Blocks = Iterator[tuple[slice, Block]]


def unit_rows(features: np.ndarray, name: str) -> np.ndarray:
    """A float32 copy with rows of length 1. A row of zeros stays so."""
    lengths = np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float64))
    if len(bad := np.flatnonzero(~np.isfinite(lengths))):
        raise InputError(
            f"The {name} features hold NaN or infinity in {len(bad):,} of {len(features):,} rows "
            f"(the first is row {bad[0]}). Check the model that made them."
        )
    scales = 1 / np.where(lengths > 0, lengths, 1)[:, None]
    return np.multiply(features, scales, out=np.empty(features.shape, np.float32))


def similarity_blocks(
    query: np.ndarray, gallery: np.ndarray, *, stay_on_accelerator: bool = False
) -> Blocks:
    """Yields (rows, `query[rows] @ gallery.T`) in order, for float32 rows of length 1.

    A block is read-only, and good until the next is asked for. If it stays on an accelerator, the
    last one may end in rows of padding.
    """
    if len(query) * len(gallery) <= SMALL_SIMILARITIES:
        yield slice(0, len(query)), query @ gallery.T
        return

    from cmlreid_jax.evaluation import device

    stays = stay_on_accelerator and device.has_accelerator()
    for rows, block in device.products(query, gallery, max(1, BLOCK_SIMILARITIES // len(gallery))):
        yield rows, block if stays else np.asarray(block)[: rows.stop - rows.start]


def for_each_row(work: Callable[[int], None], block: np.ndarray) -> None:
    """Calls `work` with each row's number; on every core, if rows are long enough to gain by it."""

    def share(rows: np.ndarray) -> None:
        for row in rows:
            work(row)

    # The rest of a row's work holds the interpreter's lock, which more threads only fight over.
    threads = usable_cores(min(8, 1 + block.shape[1] // 10_000))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(share, np.array_split(np.arange(len(block)), threads)))
