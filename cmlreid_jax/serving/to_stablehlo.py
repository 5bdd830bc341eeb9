"""The encoder as a serialised `jax.export` module, followed by one line of JSON."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cmlreid_jax.clip.image_tower import ImageTower, unit_length
from cmlreid_jax.serving.weights import Weights

INPUT = "uint8 (batch, height, width, 3); the model applies range, mean and std"
OUTPUT = "float32 (batch, width), of length 1"
PLATFORMS = ("cpu", "cuda", "tpu")


def write(weights: Weights, description: dict[str, Any], path: Path) -> None:
    tower = ImageTower(weights.model.shapes)

    def encoder(pixels: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("float32"):
            features: Any = tower.apply({"params": weights.params}, pixels)
        return unit_length(features.projected)

    shape = (*jax.export.symbolic_shape("batch"), *weights.model.size, 3)
    module = jax.export.export(jax.jit(encoder), platforms=PLATFORMS)(
        jax.ShapeDtypeStruct(shape, np.uint8)
    )
    with path.open("wb") as file:
        file.write(module.serialize())
        # The format has no field for notes, and a FlatBuffer's reader ignores what follows it.
        file.write(f"\n{json.dumps(description)}\n".encode())


def embed(path: Path, weights: Weights, pixels: np.ndarray) -> np.ndarray:
    return np.asarray(jax.export.deserialize(bytearray(path.read_bytes())).call(pixels))
