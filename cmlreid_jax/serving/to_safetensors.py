"""The encoder as the state dict of transformers' `CLIPVisionModelWithProjection`.

That model keeps a square table of positions, and `interpolate_pos_encoding=True` resizes it to the
input's grid. Resizing is linear, so the file holds a square table that it maps exactly onto ours.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from cmlreid_jax.clip.architecture import LAYER_NORM_EPSILON
from cmlreid_jax.clip.weights import BLOCK_NAMES, Params, load_clip
from cmlreid_jax.config.settings import Model
from cmlreid_jax.serving.encoder import Encoder
from cmlreid_jax.serving.weights import Weights

INPUT = (
    "float32 (batch, 3, height, width) of (pixel / 255 - mean) / std, "
    "with interpolate_pos_encoding=True"
)
OUTPUT = "image_embeds: float32 (batch, width), to be scaled to length 1"
_CUBIC = -0.75  # PyTorch's bicubic kernel; Pillow's and JAX's is -0.5.


def write(weights: Weights, description: dict[str, Any], path: Path) -> None:
    tensors = _state_dict(weights.model, weights.params)
    metadata = {
        "format": "pt",
        "config": json.dumps(_config(weights.model)),
        "cmlreid": json.dumps(description),
    }
    # safetensors writes an array's memory as it lies, and would ignore a transpose.
    path.write_bytes(save({name: np.ascontiguousarray(t) for name, t in tensors.items()}, metadata))


def embed(path: Path, weights: Weights, pixels: np.ndarray) -> np.ndarray:
    """Without PyTorch: through the loader that reads transformers' own CLIP weights."""
    model, side = weights.model, max(_grid(weights.model))
    shapes = replace(model.shapes, pretrained_grid=side)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.safetensors").symlink_to(path.resolve())
        params = load_clip(folder, shapes, (side * shapes.patch,) * 2).image_params()
    params["positions"] = _mapped(params["positions"], *_resizers(model))
    return Encoder(replace(weights, params=params), "float32").embed(pixels)


def square_positions(model: Model, positions: np.ndarray) -> np.ndarray:
    """The smallest of the square tables that PyTorch resizes to `positions`."""
    return _mapped(positions, *map(np.linalg.pinv, _resizers(model)))


def _config(model: Model) -> dict[str, Any]:
    shapes = model.shapes
    return {
        "hidden_size": shapes.image.width,
        "intermediate_size": 4 * shapes.image.width,
        "num_hidden_layers": shapes.image.layers,
        "num_attention_heads": shapes.image.heads,
        "projection_dim": shapes.embedding,
        "image_size": max(model.size),
        "patch_size": shapes.patch,
        "hidden_act": "quick_gelu",
        "layer_norm_eps": LAYER_NORM_EPSILON,
    }


def _state_dict(model: Model, params: Params) -> dict[str, np.ndarray]:
    layers = {"pre_layrnorm": params["input_norm"], "post_layernorm": params["final_norm"]}
    for index in range(model.shapes.image.layers):
        block, prefix = params[f"block_{index}"], f"encoder.layers.{index}"
        layers |= {f"{prefix}.{theirs}": block[ours] for ours, (_, theirs) in BLOCK_NAMES.items()}
        for third, letter in enumerate("qkv"):
            layers[f"{prefix}.self_attn.{letter}_proj"] = {
                name: np.split(array, 3, -1)[third] for name, array in block["qkv"].items()
            }
    patch = model.shapes.patch
    kernel = params["patches"]["kernel"].reshape(patch, patch, 3, -1)
    tensors = {
        "embeddings.class_embedding": params["class_token"],
        "embeddings.patch_embedding.weight": kernel.transpose(3, 2, 0, 1),
        "embeddings.position_embedding.weight": square_positions(model, params["positions"]),
    }
    for name, layer in layers.items():
        tensors[f"{name}.weight"] = layer["kernel"].T if "kernel" in layer else layer["scale"]
        tensors[f"{name}.bias"] = layer["bias"]
    return {
        **{f"vision_model.{name}": tensor for name, tensor in tensors.items()},
        "visual_projection.weight": params["projection"]["kernel"].T,
    }


def _grid(model: Model) -> tuple[int, int]:
    return model.height // model.shapes.patch, model.width // model.shapes.patch


def _resizers(model: Model) -> list[np.ndarray]:
    """PyTorch's bicubic resizing from the square grid, as a matrix for rows and one for columns."""
    side, matrices = max(_grid(model)), []
    for count in _grid(model):
        centres = (np.arange(count)[:, None] + 0.5) * side / count - 0.5
        taps = np.floor(centres).astype(int) + np.arange(-1, 3)
        gap = np.abs(taps - centres)
        near = ((_CUBIC + 2) * gap - (_CUBIC + 3)) * gap**2 + 1
        far = _CUBIC * (((gap - 5) * gap + 8) * gap - 4)
        picks = np.eye(side)[taps.clip(0, side - 1)]  # The border repeats.
        matrices.append(np.einsum("ct,cts->cs", np.where(gap <= 1, near, far), picks))
    return matrices


def _mapped(table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Applies the two matrices to the grid after the class token's row."""
    grid = table[1:].reshape(rows.shape[1], columns.shape[1], -1)
    grid = np.einsum("ar,bc,rcw->abw", rows, columns, grid, optimize=True)
    return np.concatenate([table[:1], grid.reshape(-1, table.shape[1])], dtype=np.float32)
