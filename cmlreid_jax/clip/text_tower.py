"""CLIP's text transformer, for a batch of short prompts that begin alike."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cmlreid_jax.clip.architecture import Architecture
from cmlreid_jax.clip.layers import Block, apply_block, layer_norm

# Attention is quadratic in a row's length, so past this a second copy of the prefix is cheaper.
PROMPTS_PER_ROW = 16


@dataclass(frozen=True)
class _PackedAttention:
    """Causal, in a row of `shared` tokens and then endings of `own` that cannot see each other."""

    shared: int
    own: int
    outputs: tuple[int | None, ...]

    def __call__(self, queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
        ending = (np.arange(keys.shape[1]) - self.shared) // self.own  # negative in the prefix
        visible = np.tril((ending[:, None] == ending) | (ending < 0))[slice(*self.outputs)]
        return jax.nn.dot_product_attention(queries, keys, values, mask=jnp.asarray(visible))


class TextTower(nn.Module):
    """Embeds the prompts `prefix + endings[i]`, given as token embeddings.

    `prefix` is (tokens, width) and begins with the start token; `endings` is (batch, tokens,
    width), and each finishes with the end token. The tower is causal, so CLIP's padding to 77
    tokens cannot reach the end token, and no ending can reach the prefix. Prompts are therefore
    packed into rows that hold the prefix once, with a mask that keeps the endings apart.
    """

    architecture: Architecture
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, prefix: jax.Array, endings: jax.Array) -> jax.Array:
        shape = self.architecture.text
        shared, (batch, own, width) = len(prefix), endings.shape
        packed = math.gcd(batch, PROMPTS_PER_ROW)
        positions = self.param(
            "positions", nn.initializers.normal(0.01), (self.architecture.context, width)
        )
        prefix = jnp.broadcast_to(prefix + positions[:shared], (batch // packed, shared, width))
        endings = (endings + positions[shared : shared + own]).reshape(-1, packed * own, width)
        tokens = jnp.concatenate([prefix, endings], axis=1).astype(self.dtype)

        for index in range(shape.layers):
            is_last = index == shape.layers - 1
            outputs = (shared + own - 1, None, own) if is_last else (None,)
            attention = _PackedAttention(shared, own, outputs)
            block = Block(shape.heads, self.dtype, attention, outputs, parent=None)
            tokens = apply_block(self, index, block, tokens)
        pooled = layer_norm("final_norm", jnp.float32)(tokens.reshape(batch, width))
        return nn.Dense(self.architecture.embedding, use_bias=False, name="projection")(pooled)
