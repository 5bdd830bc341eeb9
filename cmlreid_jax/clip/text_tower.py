"""CLIP's text transformer, for a batch of short prompts that begin alike."""

import math
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cmlreid_jax.clip.architecture import Architecture
from cmlreid_jax.clip.layers import Block, layer_norm

# Attention is quadratic in a row's length, so past this a second copy of the prefix is cheaper.
PROMPTS_PER_ROW = 16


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

        owner = np.concatenate([np.full(shared, -1), np.repeat(np.arange(packed), own)])
        visible = np.tril((owner[:, None] == owner) | (owner == -1))
        for index in range(shape.layers):
            is_last = index == shape.layers - 1
            outputs = slice(shared + own - 1, None, own) if is_last else slice(None)
            attention = partial(jax.nn.dot_product_attention, mask=jnp.asarray(visible[outputs]))
            tokens = Block(shape.heads, self.dtype, name=f"block_{index}")(
                tokens, attention, outputs
            )
        pooled = layer_norm("final_norm", jnp.float32)(tokens.reshape(batch, width))
        return nn.Dense(self.architecture.embedding, use_bias=False, name="projection")(pooled)
