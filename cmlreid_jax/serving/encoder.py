"""A finished run in use: photos in, unit embeddings out."""

from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from jax.sharding import Mesh

from cmlreid_jax.clip.weights import Params
from cmlreid_jax.config.settings import Precision
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.similarity import unit_rows
from cmlreid_jax.pipeline.decoding import decode_photos
from cmlreid_jax.pipeline.embedding import embed_photos, embed_test_photos
from cmlreid_jax.runtime.hardware import build_towers
from cmlreid_jax.runtime.mesh import make_mesh, place
from cmlreid_jax.serving.photos import Photos, checked, source_of
from cmlreid_jax.serving.weights import Weights, read_weights


class Encoder:
    """An image encoder whose weights stay on the device. Threads may share one."""

    def __init__(
        self, weights: Weights, precision: Precision | None = None, mesh: Mesh | None = None
    ) -> None:
        model = replace(weights.model, precision=precision or weights.model.precision)
        self._tower = build_towers(model).image
        self._mesh = mesh or make_mesh(jax.local_devices()[:1])
        self._params = place(_cast_kernels(weights.params, self._tower.dtype), self._mesh)
        self.source = weights.source
        self.size = model.size  # (height, width), to which every photo is resized
        self.width = model.shapes.embedding
        self.precision = np.dtype(self._tower.dtype).name

    @property
    def fingerprint(self) -> str:
        """A hash of the weights and the input contract. Vectors compare only under one."""
        return self.source.fingerprint

    def embed(self, photos: Photos, *, progress: str | None = None) -> np.ndarray:
        """A float32 row of length 1 for each photo, in order: shape (photos, `width`).

        A photo is a path, a file's bytes, a Pillow image, or a uint8 RGB array (height, width, 3)
        of any size. One that cannot be used raises an `InputError` that names it.
        `progress` labels a bar on standard error.
        """
        listed = checked(photos)
        features = embed_photos(
            self._tower,
            self._params,
            self._mesh,
            lambda numbers: decode_photos([source_of(listed[n], n) for n in numbers], self.size),
            len(listed),
            self.size,
            progress,
        )
        return unit_rows(features, "photos'")

    def test_features(self, dataset: Dataset) -> np.ndarray:
        """The features of the rows `dataset.test`, just as training scores them."""
        return embed_test_photos(self._tower, self._params, self._mesh, dataset, self.size)

    def __repr__(self) -> str:
        return f"<Encoder of {self.source} in {self.precision}>"


def load(
    run: str | Path,
    task: int | None = None,
    precision: Precision | None = None,
    *,
    mesh: Mesh | None = None,
) -> Encoder:
    """The encoder of a work directory's latest finished task, or of `task`; or of "clip".

    `precision` is the run's own unless given. With no `mesh` it runs on this host's first device.
    """
    if precision not in (None, *get_args(Precision)):
        raise InputError(f"precision is one of {get_args(Precision)}, not {precision!r}.")
    return Encoder(read_weights(run, task), precision, mesh)


def _cast_kernels(params: Params, dtype: Any) -> Params:
    """The cast that the tower would otherwise repeat in every call. The projection is float32."""

    def cast(path: Any, leaf: np.ndarray) -> np.ndarray:
        is_cast = path[-1].key == "kernel" and path[0].key != "projection"
        return leaf.astype(dtype, copy=False) if is_cast else leaf

    return jax.tree.map_with_path(cast, params)
