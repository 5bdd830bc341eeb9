"""A run's encoder on the host, and what identifies it: the input contract and the fingerprint."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cmlreid_jax.clip.architecture import PIXEL_MEAN, PIXEL_STD
from cmlreid_jax.clip.weights import Params
from cmlreid_jax.config.settings import Model
from cmlreid_jax.serving.source import Source
from cmlreid_jax.workdir.checkpoints import UNTRAINED, load_encoder
from cmlreid_jax.workdir.layout import Workdir


@dataclass(frozen=True)
class Weights:
    model: Model
    params: Params  # float32 NumPy arrays
    source: Source


def read_weights(run: str | Path, task: int | None = None) -> Weights:
    if run != UNTRAINED and task is None:
        task = max(Workdir(Path(run)).finished_tasks(), default=None)
    model, params = load_encoder(run, task)
    params = jax.tree.map(np.ascontiguousarray, params)
    place = UNTRAINED if run == UNTRAINED else str(Path(run).resolve())
    return Weights(model, params, Source(place, task, _fingerprint(model, params)))


def input_contract(model: Model) -> dict[str, Any]:
    """How a photo becomes the tower's input. Any change here changes every fingerprint."""
    return {
        "height": model.height,
        "width": model.width,
        "channels": "RGB",
        "resize": "Pillow bicubic, of the whole upright photo, with no crop",
        "range": [0, 255],
        "mean": list(PIXEL_MEAN),
        "std": list(PIXEL_STD),
    }


def _fingerprint(model: Model, params: Params) -> str:
    """The precision is left out: a gallery embedded in bfloat16 can be searched in float32."""
    digest = hashlib.sha256(json.dumps([model.architecture, input_contract(model)]).encode())
    for path, leaf in jax.tree.leaves_with_path(params):
        digest.update(jax.tree_util.keystr(path, simple=True, separator="/").encode())
        digest.update(leaf.data)
    return digest.hexdigest()[:32]
