"""The parts of scoring that run in JAX, on this host's first device."""

from collections import deque
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

# One call counts for this many pairs per row of its block, which bounds its scratch memory.
_PAIRS_PER_ROW = 4


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def products(
    query: np.ndarray, gallery: np.ndarray, most_rows: int
) -> Iterator[tuple[slice, jax.Array]]:
    """Yields (rows, `query[rows] @ gallery.T`), each good until the next is asked for.

    Rows of zeros pad the last product to the others' shape, so that everything compiles once.
    """
    device = jax.local_devices()[0]
    on_device = jax.device_put(gallery, device)
    blocks = -(-len(query) // most_rows)
    height = -(-len(query) // blocks)
    # Fresh pages cost a CPU a third of the product's time, so two buffers take turns: the caller
    # still holds one while the other is written.
    shape = (height, len(gallery))
    buffers = deque(jnp.zeros(shape, jnp.float32, device=device) for _ in range(min(2, blocks)))
    for start in range(0, len(query), height):
        part = query[start : start + height]
        padded = np.pad(part, ((0, height - len(part)), (0, 0)))
        buffers.append(_product(padded, on_device, buffers.popleft()))
        yield slice(start, start + len(part)), buffers[-1]


def count_at_least(block: jax.Array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each (row, column), how many values in that row of `block` are at least that one."""
    # Calls of one size compile once, however the photos are spread over people.
    size = _PAIRS_PER_ROW * len(block)
    pairs = np.pad(np.array([rows, columns], np.int32), ((0, 0), (0, -len(rows) % size)))
    counts = [_count(block, call) for call in np.split(pairs, pairs.shape[1] // size, axis=1)]
    return np.concatenate(jax.device_get(counts))[: len(rows)]


def top(block: jax.Array, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns and values of each row's `k` highest values, and its lowest value."""
    return jax.device_get(_top(block, k))


@partial(jax.jit, donate_argnames="buffer", keep_unused=True)
def _product(query: np.ndarray, gallery: jax.Array, buffer: jax.Array) -> jax.Array:
    # A GPU's default, TF32, keeps 10 bits of each factor and reorders close matches.
    return jnp.matmul(query, gallery.T, precision=jax.lax.Precision.HIGHEST)


@jax.jit
def _count(block: jax.Array, pairs: np.ndarray) -> jax.Array:
    rows, columns = pairs
    return jnp.sum(block[rows] >= block[rows, columns][:, None], axis=1, dtype=jnp.int32)


@partial(jax.jit, static_argnames="k")
def _top(block: jax.Array, k: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    values, columns = jax.lax.top_k(block, k)
    return columns, values, block.min(axis=1)
