"""The transformer that both towers share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from cmlreid_jax.clip.architecture import LAYER_NORM_EPSILON, QUICK_GELU_SLOPE

# (queries, keys, values), each (batch, tokens, heads, depth), to the queries' shape.
Attention = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

# The backward pass computes norms and activations again: that is quicker than storing them.
_LayerNorm = nn.remat(nn.LayerNorm)


def layer_norm(name: str, dtype: Any) -> nn.Module:
    return _LayerNorm(epsilon=LAYER_NORM_EPSILON, dtype=dtype, name=name)


@jax.checkpoint
def quick_gelu(values: jax.Array) -> jax.Array:
    return values * nn.sigmoid(QUICK_GELU_SLOPE * values)


@jax.custom_vjp
def _float32_product(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    return rows @ kernel


def _product_gradients(saved: tuple[jax.Array, ...], error: jax.Array) -> tuple[jax.Array, ...]:
    """On a CPU, XLA's quick library takes no transposed left side. The barrier makes it a copy."""
    rows, kernel = saved
    columns = jax.lax.platform_dependent(
        rows.T, cpu=jax.lax.optimization_barrier, default=lambda columns: columns
    )
    return error @ kernel.T, columns @ error


_float32_product.defvjp(lambda rows, kernel: (rows @ kernel, (rows, kernel)), _product_gradients)


def _product(rows: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """Of two matrices. It takes `dot_general`'s place in a Dense layer."""
    return _float32_product(rows, kernel) if kernel.dtype == jnp.float32 else rows @ kernel


class _Qkv(nn.Module):
    """Keys and values of all the tokens, after the queries of the `kept` ones."""

    dtype: Any

    @nn.compact
    def __call__(self, tokens: jax.Array, kept: slice) -> list[jax.Array]:
        width = tokens.shape[-1]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (width, 3 * width))
        bias = self.param("bias", nn.initializers.zeros, (3 * width,))

        def project(tokens: jax.Array, first: int, count: int) -> list[jax.Array]:
            columns = slice(first * width, (first + count) * width)
            rows = _product(tokens.reshape(-1, width), kernel[:, columns].astype(self.dtype))
            rows += bias[columns].astype(self.dtype)
            return [part.reshape(tokens.shape) for part in jnp.split(rows, count, -1)]

        if kept == slice(None):
            return project(tokens, 0, 3)
        return project(tokens[:, kept], 0, 1) + project(tokens, 1, 2)


class Block(nn.Module):
    """A pre-norm residual block on (batch, tokens, width).

    `outputs` are the bounds of a slice: only those tokens' results are computed.
    """

    heads: int
    dtype: Any
    attention: Attention = jax.nn.dot_product_attention
    outputs: tuple[int | None, ...] = (None,)

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        width, kept = tokens.shape[-1], slice(*self.outputs)
        dense = partial(nn.Dense, dtype=self.dtype, dot_general=_product)

        # Tokens are the rows of one matrix. XLA then fuses the biases and transposes nothing.
        normed = layer_norm("attention_norm", self.dtype)(tokens.reshape(-1, width))
        stacked = _Qkv(self.dtype, name="qkv")(normed.reshape(tokens.shape), kept)
        mixed = self.attention(
            *(part.reshape(*part.shape[:2], self.heads, width // self.heads) for part in stacked)
        )
        tokens, mixed = tokens[:, kept], mixed.reshape(-1, width)
        rows = tokens.reshape(-1, width) + dense(width, name="attention_out")(mixed)

        hidden = dense(4 * width, name="mlp_in")(layer_norm("mlp_norm", self.dtype)(rows))
        return (rows + dense(width, name="mlp_out")(quick_gelu(hidden))).reshape(tokens.shape)


def apply_block(tower: nn.Module, index: int, block: Block, tokens: jax.Array) -> jax.Array:
    """`block`, which has no parent, as the tower's `block_<index>`.

    Equal blocks share one trace, which cuts the time to the first step by several times.
    """
    params = tower.variable(
        "params", f"block_{index}", lambda: block.init(tower.make_rng("params"), tokens)["params"]
    )
    return _apply(block, params.value, tokens)


@partial(jax.jit, static_argnums=0)
def _apply(block: Block, params: Any, tokens: jax.Array) -> Any:
    return block.apply({"params": params}, tokens)
