"""The encoder stage that every method starts from: L_id + L_triplet on f_v."""

from collections.abc import Callable
from functools import cache
from typing import cast

import jax
import jax.numpy as jnp

from cmlreid_jax.clip.image_tower import ImageFeatures, unit_length
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods import losses
from cmlreid_jax.methods.schedules import count_steps, rate_multiplier
from cmlreid_jax.methods.stage import (
    Batch,
    Group,
    Loss,
    Memory,
    Metrics,
    Outcome,
    Params,
    Stage,
    Task,
    Transform,
)
from cmlreid_jax.methods.whitening import in_loss_metric
from cmlreid_jax.runtime.hardware import Towers


def encode(towers: Towers, encoder: Params, pixels: jax.Array) -> ImageFeatures:
    return cast(ImageFeatures, towers.image.apply({"params": encoder}, pixels))


def class_mean_classifier(features: jax.Array, people: jax.Array, count: int) -> Params:
    """A neck and a linear classifier whose columns point at each person's mean."""
    sums = jax.ops.segment_sum(losses.batch_norm(features), people, count)
    return {"scale": jnp.ones(features.shape[-1]), "kernel": unit_length(sums).T}


def classify(classifier: Params, features: jax.Array) -> jax.Array:
    return (losses.batch_norm(features) * classifier["scale"]) @ classifier["kernel"]


def pair_loss(
    settings: Settings,
    features: jax.Array,
    people: jax.Array,
    soften: Callable[[jax.Array], jax.Array] = lambda distances: distances,
) -> jax.Array:
    """L_triplet, or what `retention.contrast` puts in its place."""
    if settings.retention.contrast:
        return losses.photo_contrast(features, people)
    distances = soften(losses.euclidean_distances(features))
    return losses.triplet_loss(distances, people, settings.encoder.triplet_margin)


def reid_losses(
    settings: Settings, params: Params, features: jax.Array, people: jax.Array
) -> Metrics:
    features = in_loss_metric(params, features)
    logits = classify(params["classifier"], features)
    return {
        "identity": losses.identity_loss(logits, people, settings.encoder.label_smoothing),
        "triplet": pair_loss(settings, features, people),
    }


def fine_tuning_stage(settings: Settings, towers: Towers, task: Task) -> Stage:
    """Other methods change its loss, groups and transforms with `dataclasses.replace`."""

    schedule = settings.encoder.schedule
    steps = count_steps(schedule, settings.batch, task)
    return Stage(
        name="encoder",
        reads="images",
        trains={
            **dict.fromkeys(_encoder_paths(settings), Group(schedule.rate, settings.weight_decay)),
            "classifier": Group(settings.encoder.head_rate, settings.weight_decay),
        },
        steps=steps,
        schedule=rate_multiplier(schedule, steps),
        loss=_loss(settings, towers),
        before=(_start_classifier(task.people),),
    )


# These two are cached because the loop traces a function again whenever it is a new object.
@cache
def _start_classifier(people: int) -> Transform:
    def start(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
        features = in_loss_metric(params, batch.inputs)
        classifier = class_mean_classifier(features, batch.people, people)
        return {**params, "classifier": classifier}, memory

    return Transform(start, photos=None)


@cache
def _loss(settings: Settings, towers: Towers) -> Loss:
    def loss(params: Params, memory: Memory, batch: Batch) -> Outcome:
        features = encode(towers, params["encoder"], batch.inputs).projected
        terms = reid_losses(settings, params, features, batch.people)
        return terms["identity"] + terms["triplet"], (memory, terms)

    return loss


def _encoder_paths(settings: Settings) -> list[str]:
    frozen = settings.encoder.frozen_blocks
    if not frozen:
        return ["encoder"]
    blocks = (f"block_{index}" for index in range(frozen, settings.model.shapes.image.layers))
    return [f"encoder/{name}" for name in (*blocks, "final_norm", "projection")]
