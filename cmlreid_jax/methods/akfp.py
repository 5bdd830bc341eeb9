"""Adaptive Knowledge Fusion and Projection: Eq. 6 to 10, and the stage that trains the encoder."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp

from cmlreid_jax.clip.image_tower import unit_length
from cmlreid_jax.methods import state_statistics
from cmlreid_jax.methods.casp import Casp, linear, zero_classifier
from cmlreid_jax.methods.fine_tuning import encode, fine_tuning_stage, reid_losses
from cmlreid_jax.methods.stage import Batch, Group, Loss, Memory, Outcome, Params, Stage, Task


def init(width: int) -> tuple[Params, Memory]:
    heads = {"state": zero_classifier(width), "projections": jnp.stack([jnp.eye(width)] * 2)}
    prototypes = {"values": jnp.zeros((2, width)), "started": jnp.zeros(2, bool)}
    return {"akfp": heads}, {"prototypes": prototypes}


def update_prototypes(
    prototypes: Memory, texts: jax.Array, states: jax.Array, beta: jax.Array | float
) -> Memory:
    """Eq. 6. A prototype starts at its first batch mean, and rests while its state is absent."""
    means, present = state_statistics.state_means(texts, states)
    rate = (present * jnp.where(prototypes["started"], beta, 1))[:, None]
    return {
        "values": (1 - rate) * prototypes["values"] + rate * means,
        "started": prototypes["started"] | present,
    }


def state_logits(params: Params, memory: Memory, features: jax.Array) -> jax.Array:
    """Eq. 7 before its softmax. Standardising is affine, so this is W_s f_v + b_s."""
    standardised = state_statistics.standardise(memory["statistics"], features)
    return linear(params["akfp"]["state"], standardised)


def project(projections: jax.Array, weights: jax.Array, features: jax.Array) -> jax.Array:
    """Eq. 8: (2, in, out) heads, mixed by each photo's (photos, 2) state probabilities."""
    return jnp.einsum("bs,sbo->bo", weights, features @ projections)


def projection_loss(projected: jax.Array, targets: jax.Array) -> jax.Array:
    """Eq. 9: the mean cosine distance from each f_proj to its state's prototype."""
    return (1 - jnp.sum(unit_length(projected) * unit_length(targets), -1)).mean()


def akfp_stage(casp: Casp, task: Task) -> Stage:
    settings = casp.settings
    stage = fine_tuning_stage(settings, casp.towers, task)
    # No decay: under Adam, L2 would erase the head of whichever state is absent.
    trains = {**stage.trains, "akfp": Group(settings.encoder.head_rate)}
    return replace(stage, name="AKFP", loss=_loss(casp), trains=trains)


@cache  # One function for all tasks, so that equal tasks are traced once.
def _loss(casp: Casp) -> Loss:
    settings = casp.settings
    akfp = settings.akfp

    def loss(params: Params, memory: Memory, batch: Batch) -> Outcome:
        features = encode(casp.towers, params["encoder"], batch.inputs).projected
        detached = jax.lax.stop_gradient(features)
        texts = casp.text_embeddings(params, memory, detached)
        paths = jnp.zeros_like(batch.states) if akfp.single_prototype else batch.states
        beta = akfp.beta * akfp.beta_decay**batch.progress
        prototypes = update_prototypes(memory["prototypes"], texts, paths, beta)

        weights = jax.nn.softmax(state_logits(params, memory, features))
        projected = project(params["akfp"]["projections"], weights, features)
        terms = reid_losses(settings, params, features, batch.people)
        terms["projection"] = projection_loss(projected, prototypes["values"][paths])
        # This term reaches only C_S: Eq. 10 has nothing that supervises it.
        terms["state"] = state_statistics.state_loss(
            memory["statistics"], batch.key, lambda draws: state_logits(params, memory, draws)
        )
        total = terms["identity"] + terms["triplet"] + akfp.projection_weight * terms["projection"]

        statistics = state_statistics.follow_drift(
            memory["statistics"], detached, akfp.statistics_momentum
        )
        memory = {**memory, "prototypes": prototypes, "statistics": statistics}
        return total + terms["state"], (memory, terms)

    return loss
