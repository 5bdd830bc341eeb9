"""One data axis over every device, and how arrays lie on it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "data"
SMALLEST_SHARDED_LEAF = 1024  # values; below this a gather costs more than the memory saved


def make_mesh(devices: Sequence[Any] = ()) -> Mesh:
    """Over `devices`, or by default over all of the job's."""
    # Explicit axes, the default of `jax.make_mesh`, reject the triplet loss's f @ f.T.
    return Mesh(np.array(devices or jax.devices()), (AXIS,), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def split_along(mesh: Mesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, AXIS))


def state_shardings(tree: Any, mesh: Mesh, shard: bool = False) -> Any:
    """A copy of each leaf on every device or, with `shard`, a slice of each large leaf."""

    def choose(leaf: Any) -> NamedSharding:
        axes = [axis for axis, length in enumerate(leaf.shape) if length % mesh.size == 0]
        if shard and axes and np.prod(leaf.shape) >= SMALLEST_SHARDED_LEAF:
            return split_along(mesh, axes[0])
        return replicated(mesh)

    return jax.tree.map(choose, tree)


def place(tree: Any, mesh: Mesh, shard: bool = False) -> Any:
    """Puts host arrays, which every host has whole, on the mesh."""

    def put(leaf: Any, sharding: NamedSharding) -> jax.Array:
        return place_rows(np.asarray(leaf), sharding)

    return jax.tree.map(put, tree, state_shardings(tree, mesh, shard))


def place_rows(
    rows: np.ndarray,
    sharding: NamedSharding,
    load: Callable[[np.ndarray], np.ndarray] = np.asarray,
    row_shape: tuple[int, ...] = (),
) -> jax.Array:
    """The global array `load(rows)`, of which this host loads only its own devices' share."""
    return jax.make_array_from_callback(
        rows.shape + row_shape, sharding, lambda index: load(rows[(index or ())[: rows.ndim]])
    )
