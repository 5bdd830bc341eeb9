"""Learning without Forgetting: fine-tuning, held to the last model's answers on the new photos.

params["old_heads"] is one matrix of every earlier task's classifier, and it keeps training.
params["teacher"] is frozen, and exists only while a task after the first is being learned.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import optax

from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods import losses
from cmlreid_jax.methods.fine_tuning import encode, fine_tuning_stage, reid_losses
from cmlreid_jax.methods.stage import (
    Batch,
    Memory,
    Method,
    Outcome,
    Params,
    Stage,
    Task,
    Transform,
    without,
)
from cmlreid_jax.methods.whitening import in_loss_metric
from cmlreid_jax.runtime.hardware import Towers

TEMPERATURE = 2.0


def build(settings: Settings, towers: Towers) -> Method:
    def loss(params: Params, memory: Memory, batch: Batch) -> Outcome:
        features = encode(towers, params["encoder"], batch.inputs).projected
        terms = reid_losses(settings, params, features, batch.people)
        if "teacher" in params:
            terms["distillation"] = distil(towers, params, batch.inputs, features)
        return sum(terms.values(), jnp.zeros(())), (memory, terms)

    def stages(task: Task) -> list[Stage]:
        stage = replace(fine_tuning_stage(settings, towers, task), name="LwF", loss=loss)
        return [with_teacher(stage) if task.index else stage]

    return Method(stages)


def distillation_loss(student: jax.Array, teacher: jax.Array) -> jax.Array:
    """The softened cross-entropy between two models' (photos, old people) logits."""
    targets = jax.nn.softmax(teacher / TEMPERATURE)
    return TEMPERATURE**2 * optax.softmax_cross_entropy(student / TEMPERATURE, targets).mean()


def distil(towers: Towers, params: Params, pixels: jax.Array, features: jax.Array) -> jax.Array:
    """The distillation loss of the student's f_v, `features`, of `pixels`.

    The new head stays out of the softmax. It starts from class means, so it is already sure of
    each photo, and a target of zero would train the encoder to confuse the new people.
    """
    teacher = params["teacher"]
    old_features = encode(towers, params["encoder"] | teacher["encoder"], pixels).projected
    return distillation_loss(
        losses.batch_norm(features) @ params["old_heads"],
        losses.batch_norm(old_features) @ teacher["heads"],
    )


def with_teacher(stage: Stage) -> Stage:
    """For a `fine_tuning_stage` that follows another."""

    def keep_teacher(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
        last = params["classifier"]
        heads = last["scale"][:, None] * last["kernel"]
        if "loss_metric" in last:  # From the neck of the whitened f_v to that of the plain one.
            plain, whitened = batch.inputs, in_loss_metric(last, batch.inputs)
            metric = losses.deviations(plain)[:, None] * last["loss_metric"]
            heads = metric / losses.deviations(whitened) @ heads
        if "old_heads" in params:
            heads = jnp.concatenate([params["old_heads"], heads], axis=1)
        # Frozen blocks are shared with the student, so they are neither copied nor run twice.
        changing = {
            name: part
            for name, part in params["encoder"].items()
            if "encoder" in stage.trains or f"encoder/{name}" in stage.trains
        }
        teacher = {"encoder": changing, "heads": heads}
        return {**params, "old_heads": heads, "teacher": teacher}, memory

    def drop_teacher(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
        return without(params, "teacher"), memory

    return replace(
        stage,
        trains={**stage.trains, "old_heads": stage.trains["classifier"]},
        # First: the next replaces the classifier.
        before=(Transform(keep_teacher, photos=None), *stage.before),
        after=(*stage.after, Transform(drop_teacher)),
    )
