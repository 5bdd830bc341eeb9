"""Parameters for both towers: read from open_clip's or transformers' tensors, or random."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open

from cmlreid_jax.clip.architecture import Architecture, Tower
from cmlreid_jax.clip.hub import weights_file
from cmlreid_jax.clip.image_tower import ImageTower
from cmlreid_jax.clip.text_tower import TextTower
from cmlreid_jax.errors import InputError

RANDOM = "random"
Params = dict[str, Any]

# Our name: (open_clip's, transformers'). Blocks and their layers are joined with dots.
BLOCK_NAMES = {
    "attention_norm": ("ln_1", "layer_norm1"),
    "attention_out": ("attn.out_proj", "self_attn.out_proj"),
    "mlp_norm": ("ln_2", "layer_norm2"),
    "mlp_in": ("mlp.c_fc", "mlp.fc1"),
    "mlp_out": ("mlp.c_proj", "mlp.fc2"),
}


@dataclass(frozen=True)
class Clip:
    """CLIP as a run starts from it. Each part is read when it is asked for."""

    image_params: Callable[[], Params]
    text_params: Callable[[], Params]
    embed_phrase: Callable[[str], np.ndarray]  # (tokens, width), with the start and end tokens


def load_clip(source: str, architecture: Architecture, size: tuple[int, int]) -> Clip:
    """`source` is a hub repository, a folder or "random"; `size` is the input (height, width)."""
    if source == RANDOM:
        return _random_clip(architecture, size)
    tensors = _Tensors(weights_file(source), architecture)
    return Clip(lambda: tensors.image_params(size), tensors.text_params, tensors.embed_phrase)


def resize_positions(table: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Resizes the square grid after the class token's row, as PyTorch's bilinear mode does."""
    side = round((len(table) - 1) ** 0.5)
    grid = table[1:].reshape(side, side, -1)
    for axis, count in enumerate((rows, columns)):
        centres = (np.arange(count) + 0.5) * side / count - 0.5
        weights = np.stack([np.interp(centres, np.arange(side), row) for row in np.eye(side)], 1)
        grid = np.moveaxis(np.tensordot(weights, grid, (1, axis)), 0, axis)
    return np.concatenate([table[:1], grid.reshape(rows * columns, -1)], dtype=np.float32)


class _Tensors:
    """A safetensors file in either naming. Every `names` pair is (open_clip's, transformers')."""

    def __init__(self, path: Path, architecture: Architecture) -> None:
        self.path, self.architecture = path, architecture
        try:
            self.file = safe_open(path, "np")
        except (SafetensorError, OSError) as error:
            raise InputError(f"{path} is damaged ({error}). Download it again.") from error
        self.names = set(self.file.keys())
        self.is_open_clip = any(name.startswith("visual.") for name in self.names)
        self.tokenizer = cache(self._load_tokenizer)

    def image_params(self, size: tuple[int, int]) -> Params:
        patch, width = self.architecture.patch, self.architecture.image.width
        prefix = self._pick("visual.", "vision_model.")

        def read(names: tuple[str, str], *shape: int) -> np.ndarray:
            return self._read(prefix + self._pick(*names), *shape)

        kernel = read(("conv1.weight", "embeddings.patch_embedding.weight"), width, 3, patch, patch)
        positions = read(
            ("positional_embedding", "embeddings.position_embedding.weight"),
            1 + self.architecture.pretrained_grid**2,
            width,
        )
        return {
            "patches": {"kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, width)},
            "class_token": read(("class_embedding", "embeddings.class_embedding"), width),
            "positions": resize_positions(positions, size[0] // patch, size[1] // patch),
            "input_norm": self._norm(prefix + self._pick("ln_pre", "pre_layrnorm"), width),
            **self._blocks(prefix, self.architecture.image),
            "final_norm": self._norm(prefix + self._pick("ln_post", "post_layernorm"), width),
            "projection": self._projection("visual.proj", "visual_projection.weight", width),
        }

    def text_params(self) -> Params:
        width = self.architecture.text.width
        positions = self._pick(
            "positional_embedding", "text_model.embeddings.position_embedding.weight"
        )
        return {
            "positions": self._read(positions, self.architecture.context, width),
            **self._blocks(self._pick("", "text_model."), self.architecture.text),
            "final_norm": self._norm(self._pick("ln_final", "text_model.final_layer_norm"), width),
            "projection": self._projection("text_projection", "text_projection.weight", width),
        }

    def embed_phrase(self, phrase: str) -> np.ndarray:
        name = self._pick("", "text_model.embeddings.") + "token_embedding.weight"
        table = self._read(name, self.architecture.vocabulary, self.architecture.text.width)
        return table[self.tokenizer()(phrase)["input_ids"]]

    def _load_tokenizer(self) -> Any:
        from transformers import CLIPTokenizer

        folder = self.path.parent
        # With no files, transformers builds an empty tokenizer and maps every word to one token.
        if not any((folder / name).exists() for name in ("tokenizer.json", "vocab.json")):
            raise InputError(f"{folder} has no tokenizer.json. Copy it from the weights' source.")
        return CLIPTokenizer.from_pretrained(folder, local_files_only=True)

    def _pick(self, open_clip: str, transformers: str) -> str:
        return open_clip if self.is_open_clip else transformers

    def _read(self, name: str, *shape: int) -> np.ndarray:
        if name not in self.names:
            raise InputError(f"{self.path} has no tensor '{name}'. Is it a whole CLIP model?")
        tensor = self.file.get_tensor(name)
        if tensor.shape != shape:
            raise InputError(
                f"Tensor '{name}' in {self.path} has shape {tensor.shape}, not {shape}. "
                "Use weights that match model.architecture."
            )
        return tensor.astype(np.float32, copy=False)

    def _norm(self, name: str, width: int) -> Params:
        return {
            "scale": self._read(f"{name}.weight", width),
            "bias": self._read(f"{name}.bias", width),
        }

    def _dense(self, stem: str, inputs: int, outputs: int) -> Params:
        kernel = self._read(f"{stem}weight", outputs, inputs).T
        return {"kernel": kernel, "bias": self._read(f"{stem}bias", outputs)}

    def _projection(self, open_clip: str, transformers: str, width: int) -> Params:
        # Only open_clip stores it as (in, out), and the text tower's is square.
        if self.is_open_clip:
            return {"kernel": self._read(open_clip, width, self.architecture.embedding)}
        return {"kernel": self._read(transformers, self.architecture.embedding, width).T}

    def _blocks(self, prefix: str, tower: Tower) -> Params:
        prefix += self._pick("transformer.resblocks", "encoder.layers")
        if any(name.startswith(f"{prefix}.{tower.layers}.") for name in self.names):
            raise InputError(f"{self.path} has more than {tower.layers} blocks under '{prefix}'.")
        return {
            f"block_{index}": self._block(f"{prefix}.{index}.", tower.width)
            for index in range(tower.layers)
        }

    def _block(self, prefix: str, width: int) -> Params:
        name = {ours: prefix + self._pick(*theirs) for ours, theirs in BLOCK_NAMES.items()}
        if self.is_open_clip:
            qkv = self._dense(f"{prefix}attn.in_proj_", width, 3 * width)
        else:
            parts = [self._dense(f"{prefix}self_attn.{x}_proj.", width, width) for x in "qkv"]
            qkv = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)
        return {
            "attention_norm": self._norm(name["attention_norm"], width),
            "qkv": qkv,
            "attention_out": self._dense(f"{name['attention_out']}.", width, width),
            "mlp_norm": self._norm(name["mlp_norm"], width),
            "mlp_in": self._dense(f"{name['mlp_in']}.", width, 4 * width),
            "mlp_out": self._dense(f"{name['mlp_out']}.", 4 * width, width),
        }


def _random_clip(architecture: Architecture, size: tuple[int, int]) -> Clip:
    """A stand-in for pretrained weights: the same on every host and for every seed."""
    width = architecture.text.width

    def draw(name: str, shape: tuple[int, ...], deviation: float) -> np.ndarray:
        generator = np.random.default_rng(zlib.crc32(name.encode()))
        return generator.standard_normal(shape, np.float32) * np.float32(deviation)

    def fill(path: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        if name.endswith(("scale", "bias")):
            return np.full(leaf.shape, name.endswith("scale"), np.float32)
        return draw(name, leaf.shape, leaf.shape[0] ** -0.5 if name.endswith("kernel") else 0.02)

    def params(tower: ImageTower | TextTower, *shapes: tuple[int, ...]) -> Params:
        inputs = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
        abstract = jax.eval_shape(lambda *x: tower.init(jax.random.key(0), *x), *inputs)
        return jax.tree.map_with_path(fill, abstract["params"])

    def embed_phrase(phrase: str) -> np.ndarray:
        words = ["<start>", *phrase.replace(".", " .").split(), "<end>"]
        return np.stack([draw(word, (width,), 0.02) for word in words])

    return Clip(
        lambda: params(ImageTower(architecture), (1, *size, 3)),
        lambda: params(TextTower(architecture), (1, width), (1, 1, width)),
        embed_phrase,
    )
