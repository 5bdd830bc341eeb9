"""A metric that every site has a say in, folded into the encoder's last two layers.

The directions in which one person's photos differ are cameras, poses and outfits. Each site leaves
their scatter behind, and the encoder that is scored and served shrinks them all: it gives
(f_v - centre) (I + strength x the sites' mean scatter)^(-1/2). Training goes on from plain f_v.

memory["whitening"] lasts across tasks, and memory["unwhitened"] exists only between them.
params["loss_metric"] exists only within one.
"""

import jax
import jax.numpy as jnp

from cmlreid_jax.methods.stage import Batch, Memory, Params, without


def within_person_scatter(features: jax.Array, people: jax.Array) -> jax.Array:
    """Scaled to a mean eigenvalue of 1, so that every site weighs the same."""
    photos, width = features.shape
    sums = jax.ops.segment_sum(features, people, photos)
    residuals = features - sums[people] / jnp.bincount(people, length=photos)[people, None]
    scatter = residuals.T @ residuals
    return scatter * width / jnp.maximum(jnp.trace(scatter), 1e-6)


def shrinking(scatter: jax.Array) -> jax.Array:
    """(I + scatter)^(-1/2). It leaves alone the directions in which no site has varied."""
    values, vectors = jnp.linalg.eigh(scatter)
    return vectors * jax.lax.rsqrt(1 + values) @ vectors.T


def begin_site(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    """Keeps the old sites' centre as an offset from the new site's, so that it drifts along."""
    mean = batch.inputs.mean(0)
    nothing = {"scatter": jnp.zeros((len(mean),) * 2), "centre": mean, "sites": jnp.zeros(())}
    known = memory.get("whitening", nothing)
    return params, {**memory, "whitening": {**known, "centre": known["centre"] - mean}}


def finish_site(
    strength: float, params: Params, memory: Memory, batch: Batch
) -> tuple[Params, Memory]:
    known, encoder = memory["whitening"], params["encoder"]
    old_share = known["sites"] / (known["sites"] + 1)
    own = within_person_scatter(batch.inputs, batch.people)
    scatter = old_share * known["scatter"] + (1 - old_share) * own
    centre = batch.inputs.mean(0) + old_share * known["centre"]
    matrix = shrinking(strength * scatter)

    norm, kernel = encoder["final_norm"], encoder["projection"]["kernel"]
    # The projection has no bias, so the centre is taken off before it.
    shift = jnp.linalg.lstsq(kernel.T, centre)[0]
    whitened = {
        "final_norm": {**norm, "bias": norm["bias"] - shift},
        "projection": {"kernel": kernel @ matrix},
    }
    layers = {name: encoder[name] for name in whitened}
    return {**params, "encoder": encoder | whitened}, {
        **memory,
        "whitening": {"scatter": scatter, "centre": centre, "sites": known["sites"] + 1},
        "unwhitened": {"layers": layers, "inverse": jnp.linalg.inv(matrix)},
    }


def restore_layers(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    if "unwhitened" not in memory:
        return params, memory
    memory = dict(memory)
    return {**params, "encoder": params["encoder"] | memory.pop("unwhitened")["layers"]}, memory


def forget_sites(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    """A task with no whitening cannot keep the centre up to date."""
    params, memory = restore_layers(params, memory, batch)
    return params, without(memory, "whitening")


def plain_features(memory: Memory, embeddings: jax.Array) -> jax.Array:
    """The f_v behind the encoder's outputs, whether or not they are whitened."""
    if "unwhitened" not in memory:
        return embeddings
    return embeddings @ memory["unwhitened"]["inverse"] + memory["whitening"]["centre"]


def set_loss_metric(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    """The steps then go to what the new site's own whitening could not do."""
    scatter = within_person_scatter(batch.inputs, batch.people)
    return {**params, "loss_metric": shrinking(scatter)}, memory


def retire_loss_metric(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    """It stays with the classifier that learned in it, where a method keeps that."""
    params = dict(params)
    metric = params.pop("loss_metric", None)
    if "classifier" in params:
        params["classifier"] = {**params["classifier"], "loss_metric": metric}
    return params, memory


def in_loss_metric(params: Params, features: jax.Array) -> jax.Array:
    """f_v as the identity and pair losses see it."""
    return features @ params["loss_metric"] if "loss_metric" in params else features
