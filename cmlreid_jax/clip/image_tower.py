"""CLIP's vision transformer, from uint8 pixels to features."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from cmlreid_jax.clip.architecture import PIXEL_MEAN, PIXEL_STD, Architecture
from cmlreid_jax.clip.layers import Block, apply_block, layer_norm


class ImageFeatures(NamedTuple):
    """The class token at three depths, in float32."""

    penultimate: jax.Array  # before the last block
    pooled: jax.Array  # after the last layer norm
    projected: jax.Array  # f_v


def normalise_pixels(pixels: jax.Array) -> jax.Array:
    """RGB in 0..255 to CLIP's input range."""
    return (pixels / 255 - jnp.array(PIXEL_MEAN)) / jnp.array(PIXEL_STD)


def unit_length(vectors: jax.Array) -> jax.Array:
    """In float32. The clamp keeps a zero vector, and its gradient, finite."""
    vectors = vectors.astype(jnp.float32)
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.sum(vectors**2, -1, keepdims=True), 1e-24))


@dataclass(frozen=True)
class _FusedAttention:
    length: int  # The tokens after these are padding.

    def __call__(self, queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
        lengths = jnp.full(len(queries), self.length, jnp.int32)
        return jax.nn.dot_product_attention(
            queries,
            keys,
            values,
            query_seq_lengths=lengths,
            key_value_seq_lengths=lengths,
            implementation="cudnn",
        )


class ImageTower(nn.Module):
    """Maps RGB pixels (batch, height, width, 3) in 0..255 to `ImageFeatures`.

    `fused_attention` is cuDNN's, and needs a GPU and a 16-bit `dtype`.
    """

    architecture: Architecture
    dtype: Any = jnp.float32
    fused_attention: bool = False

    @nn.compact
    def __call__(self, pixels: jax.Array) -> ImageFeatures:
        shape = self.architecture.image
        tokens = self._tokens(pixels)
        length = tokens.shape[1]
        block = Block(shape.heads, self.dtype, parent=None)
        last = block.clone(outputs=(0, 1))
        if self.fused_attention:
            # cuDNN's gradient needs an even length.
            tokens = jnp.pad(tokens, ((0, 0), (0, length % 2), (0, 0)))
            block = block.clone(attention=_FusedAttention(length))
        for index in range(shape.layers - 1):
            tokens = apply_block(self, index, block, tokens)
        class_token = apply_block(self, shape.layers - 1, last, tokens[:, :length])[:, 0]
        pooled = layer_norm("final_norm", jnp.float32)(class_token)
        projection = nn.Dense(self.architecture.embedding, use_bias=False, name="projection")
        return ImageFeatures(tokens[:, 0].astype(jnp.float32), pooled, projection(pooled))

    def _tokens(self, pixels: jax.Array) -> jax.Array:
        patch, width = self.architecture.patch, self.architecture.image.width
        batch, rows, columns = pixels.shape[0], pixels.shape[1] // patch, pixels.shape[2] // patch
        patches = normalise_pixels(pixels).reshape(batch, rows, patch, columns, patch * 3)
        patches = patches.swapaxes(2, 3).reshape(batch, rows * columns, patch * patch * 3)
        tokens = nn.Dense(width, use_bias=False, dtype=self.dtype, name="patches")(patches)
        start = nn.initializers.normal(0.02)
        class_token = jnp.broadcast_to(
            self.param("class_token", start, (width,)), (batch, 1, width)
        )
        tokens = jnp.concatenate([class_token, tokens], axis=1)
        tokens += self.param("positions", start, (1 + rows * columns, width))
        return layer_norm("input_norm", self.dtype)(tokens)
