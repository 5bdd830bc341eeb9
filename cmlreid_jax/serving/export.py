"""The float32 encoder as a file for another runtime, checked before it takes its name."""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cmlreid_jax.datasets.images import to_pixels
from cmlreid_jax.errors import InputError, RunError
from cmlreid_jax.files import replacing
from cmlreid_jax.serving.destination import require_writable
from cmlreid_jax.serving.encoder import Encoder
from cmlreid_jax.serving.weights import input_contract, read_weights

EXPORT_VERSION = 1
# Each has a module `to_FORMAT`, with INPUT and OUTPUT (what the file takes and gives, in words),
# `write(weights, description, path)` and `embed(path, weights, pixels)`, which runs the file.
FORMATS = ("onnx", "stablehlo", "safetensors")
# Between unit vectors: a cosine of 0.9999995. Rounding stays far below, and a mistake far above.
MAX_DISTANCE = 1e-3


class Exported(NamedTuple):
    description: dict[str, Any]  # as the file carries it
    distance: float  # the farthest that the file's embedding of a test picture lay from JAX's


def export(run: str | Path, format: str, out: str | Path, *, task: int | None = None) -> Exported:
    """Writes `run`'s encoder to the one file `out`, as "onnx", "stablehlo" or "safetensors"."""
    if format not in FORMATS:
        raise InputError(f"The format is one of {', '.join(FORMATS)}, not {format!r}.")
    require_writable(Path(out))
    converter = import_module(f"cmlreid_jax.serving.to_{format}")
    weights = read_weights(run, task)
    description = {
        "format_version": EXPORT_VERSION,
        "fingerprint": weights.source.fingerprint,
        "architecture": weights.model.architecture,
        "input": {**input_contract(weights.model), "tensor": converter.INPUT},
        "output": {"width": weights.model.shapes.embedding, "tensor": converter.OUTPUT},
    }
    pixels = _test_pictures(weights.model.size)
    expected = Encoder(weights, "float32").embed(pixels)
    with replacing(Path(out)) as scratch:
        converter.write(weights, description, scratch)
        found = converter.embed(scratch, weights, pixels)
        distance = float(np.linalg.norm(found - expected, axis=1).max())
        if not distance <= MAX_DISTANCE:
            raise RunError(
                f"The {format} model's embeddings lie {distance:.2g} from the encoder's, and "
                f"{MAX_DISTANCE:g} is allowed, so {out} was not written. Try another format, and "
                "report this with the output of `pip freeze`."
            )
    return Exported(description, distance)


def _test_pictures(size: tuple[int, int]) -> np.ndarray:
    """Patches of colour, from coarse to fine: no photo of a person is at hand."""
    random = np.random.default_rng(0)
    grids = (random.integers(0, 256, (2 * side, side, 3), np.uint8) for side in (2, 8, 32))
    return np.stack([to_pixels(Image.fromarray(grid), size) for grid in grids])
