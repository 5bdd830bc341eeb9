"""Many photos through the image tower, on every device of the mesh."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from cmlreid_jax.clip.image_tower import ImageTower
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.pipeline.decoding import dataset_photo, decode_photos
from cmlreid_jax.pipeline.prefetch import prefetched, progress_bar
from cmlreid_jax.runtime.hardware import compiler_options, on_accelerator
from cmlreid_jax.runtime.mesh import place_rows, replicated, split_along


def embed_photos(
    tower: ImageTower,
    params: Any,
    mesh: Mesh,
    pixels: Callable[[np.ndarray], np.ndarray],
    count: int,
    size: tuple[int, int],
    label: str | None = None,
    poll: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """f_v, at its own length, of photos 0 to `count - 1`, whole on every host.

    `pixels` loads photos by number, and each host asks only for its share. `poll` runs after each
    batch, and may raise to stop early.
    """
    batch_size = _batch_size(count, mesh.size)
    forward = _forward(tower, mesh)

    def load(photos: np.ndarray) -> np.ndarray:
        real = photos[photos < count]
        batch = pixels(real)
        return (
            np.pad(batch, [(0, len(photos) - len(real))] + [(0, 0)] * 3)
            if len(real) < len(photos)
            else batch
        )

    def make_batch(first: int) -> jax.Array:
        return place_rows(first + np.arange(batch_size), split_along(mesh), load, (*size, 3))

    features = np.empty((count, tower.architecture.embedding), np.float32)
    firsts = range(0, count, batch_size)
    with prefetched(make_batch, firsts) as batches, progress_bar(label, count) as bar:
        results = (forward(params, batch) for batch in batches)
        ahead = next(results, None)
        for first in firsts:
            # The next batch is dispatched before this one is fetched, so the device never waits.
            result, ahead = ahead, next(results, None)
            features[first : first + batch_size] = np.asarray(result)[: count - first]
            bar.update(min(batch_size, count - first))
            poll()
    return features


def embed_test_photos(
    tower: ImageTower,
    params: Any,
    mesh: Mesh,
    dataset: Dataset,
    size: tuple[int, int],
    poll: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """f_v of the rows `dataset.test`. It reads no training photo."""
    rows = dataset.test

    def pixels(numbers: np.ndarray) -> np.ndarray:
        return decode_photos([dataset_photo(dataset, row) for row in rows[numbers]], size)

    label = f"{dataset.name}: scoring"
    return embed_photos(tower, params, mesh, pixels, len(rows), size, label, poll)


def _batch_size(count: int, devices: int) -> int:
    """One of three sizes, so that any count costs at most three compilations in a process."""
    sizes, waste = ((256, 16, 1), 4.0) if on_accelerator() else ((32, 8, 1), 1.25)
    fitting = (size for size in sizes if -count % (size * devices) + count <= waste * count)
    return next(fitting, 1) * devices


@cache
def _forward(tower: ImageTower, mesh: Mesh) -> Callable[[Any, jax.Array], jax.Array]:
    def embed(params: Any, pixels: jax.Array) -> jax.Array:
        params = jax.lax.with_sharding_constraint(params, replicated(mesh))
        with jax.default_matmul_precision("float32"):
            return tower.apply({"params": params}, pixels).projected  # type: ignore[union-attr]

    return jax.jit(embed, out_shardings=replicated(mesh), compiler_options=compiler_options())
