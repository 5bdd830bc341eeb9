import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads

from cmlreid_jax.clip.layers import Block


def test_a_blocks_own_gradients_match_finite_differences():
    block, tokens = Block(2, jnp.float32), np.random.default_rng(0).normal(size=(3, 5, 8))
    tokens = tokens.astype(np.float32)
    params = jax.jit(block.init)(jax.random.key(0), tokens)
    check_grads(jax.jit(block.apply), (params, tokens), order=1, modes=["rev"], eps=1e-3)
