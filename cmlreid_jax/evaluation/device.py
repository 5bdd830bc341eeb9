"""The parts of scoring that run in JAX, on this host's first device."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

PAIRS_PER_CALL = 4096


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def products(
    query: np.ndarray, gallery: np.ndarray, most_rows: int
) -> Iterator[tuple[slice, np.ndarray | jax.Array]]:
    """Yields (rows, `query[rows] @ gallery.T`). On a CPU each product is a NumPy view."""
    device = jax.local_devices()[0]
    on_device = jax.device_put(gallery, device)
    blocks = -(-len(query) // most_rows)
    height = -(-len(query) // blocks)
    for start in range(0, len(query), height):
        rows = slice(start, min(start + height, len(query)))
        block = _product(jax.device_put(query[rows], device), on_device)
        yield rows, block if has_accelerator() else np.asarray(block)


def count_at_least(block: jax.Array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each (row, column), how many values in that row of `block` are at least that one."""
    # Calls of one size compile once, however the photos are spread over people.
    pairs = np.pad(np.array([rows, columns], np.int32), ((0, 0), (0, -len(rows) % PAIRS_PER_CALL)))
    calls = np.split(pairs, pairs.shape[1] // PAIRS_PER_CALL, axis=1)
    counts = jax.device_get([_count(block, call) for call in calls])
    return np.concatenate(counts)[: len(rows)]


def top(block: jax.Array, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns and values of each row's `k` highest values, and its lowest value."""
    return jax.device_get(_top(block, k))


@jax.jit
def _product(query: jax.Array, gallery: jax.Array) -> jax.Array:
    # A GPU's default, TF32, keeps 10 bits of each factor and reorders close matches.
    return jnp.matmul(query, gallery.T, precision=jax.lax.Precision.HIGHEST)


@jax.jit
def _count(block: jax.Array, pairs: jax.Array) -> jax.Array:
    rows, columns = pairs
    return jnp.sum(block[rows] >= block[rows, columns][:, None], axis=1, dtype=jnp.int32)


@partial(jax.jit, static_argnums=1)
def _top(block: jax.Array, k: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    values, columns = jax.lax.top_k(block, k)
    return columns, values, block.min(axis=1)
