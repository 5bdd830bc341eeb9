"""The transformer that both towers share."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from cmlreid_jax.clip.architecture import LAYER_NORM_EPSILON, QUICK_GELU_SLOPE

# (queries, keys, values), each (batch, tokens, heads, depth), to the queries' shape.
Attention = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def layer_norm(name: str, dtype: Any) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=LAYER_NORM_EPSILON, dtype=dtype, name=name)


class Block(nn.Module):
    """A pre-norm residual block. With `outputs`, it computes only those tokens' results."""

    heads: int
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: jax.Array, attention: Attention, outputs: slice = slice(None)
    ) -> jax.Array:
        width = tokens.shape[-1]

        def dense(name: str, features: int, inputs: jax.Array) -> jax.Array:
            # As a matrix: XLA then fuses the bias, and transposes nothing in the backward pass.
            rows = inputs.reshape(-1, inputs.shape[-1])
            result = nn.Dense(features, dtype=self.dtype, name=name)(rows)
            return result.reshape(*inputs.shape[:-1], features)

        stacked = dense("qkv", 3 * width, layer_norm("attention_norm", self.dtype)(tokens))
        queries, keys, values = (
            part.reshape(*part.shape[:2], self.heads, -1) for part in jnp.split(stacked, 3, -1)
        )
        tokens = tokens[:, outputs]
        mixed = attention(queries[:, outputs], keys, values).reshape(tokens.shape)
        tokens += dense("attention_out", width, mixed)

        hidden = dense("mlp_in", 4 * width, layer_norm("mlp_norm", self.dtype)(tokens))
        return tokens + dense("mlp_out", width, hidden * nn.sigmoid(QUICK_GELU_SLOPE * hidden))
