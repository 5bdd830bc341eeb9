"""Adaptive Knowledge Accumulation: LwF, with a graph of learned vertices kept across tasks."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from cmlreid_jax.clip.image_tower import unit_length
from cmlreid_jax.clip.weights import Clip
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods import losses, lwf
from cmlreid_jax.methods.fine_tuning import classify, encode, fine_tuning_stage, pair_loss
from cmlreid_jax.methods.stage import Batch, Memory, Method, Outcome, Params, Stage, Task, Transform
from cmlreid_jax.methods.whitening import in_loss_metric
from cmlreid_jax.runtime.hardware import Towers

VERTICES = 64
CROSS_EDGE_WIDTH = 4.0
DROPOUT = 0.6
STABILITY_WEIGHT = 5e-4


def build(settings: Settings, towers: Towers) -> Method:
    def init(key: jax.Array, clip: Clip) -> tuple[Params, Memory]:
        return {"graph": _new_graph(key, settings.model.shapes.embedding)}, {}

    def loss(params: Params, memory: Memory, batch: Batch) -> Outcome:
        plain = encode(towers, params["encoder"], batch.inputs).projected
        features = in_loss_metric(params, plain)
        logits = classify(params["classifier"], features)
        nodes = (len(features) + VERTICES, features.shape[1])
        kept = jax.random.bernoulli(batch.key, 1 - DROPOUT, nodes)
        enriched = features + propagate(params["graph"], jax.lax.stop_gradient(features), kept)
        smoothing = settings.encoder.label_smoothing
        terms = {
            "identity": losses.identity_loss(logits, batch.people, smoothing),
            "plasticity": pair_loss(settings, enriched, batch.people, jax.nn.softplus),
        }
        total = terms["identity"] + terms["plasticity"]
        if "teacher" in params:
            terms["distillation"] = lwf.distil(towers, params, batch.inputs, plain)
            terms["stability"] = stability_loss(
                params["graph"]["vertices"], params["teacher"]["vertices"]
            )
            total += terms["distillation"] + STABILITY_WEIGHT * terms["stability"]
        return total, (memory, terms)

    def stages(task: Task) -> list[Stage]:
        stage = fine_tuning_stage(settings, towers, task)
        trains = {**stage.trains, "graph": stage.trains["classifier"]}
        stage = replace(stage, name="AKA", loss=loss, trains=trains)
        if task.index:
            stage = lwf.with_teacher(stage)
            stage = replace(stage, before=(*stage.before, Transform(_keep_vertices)))
        return [stage]

    return Method(stages, init)


def propagate(graph: Params, features: jax.Array, kept: jax.Array) -> jax.Array:
    """One graph convolution over the photos and then the vertices; returns the photos' rows.

    `kept` is dropout's (photos + vertices, width) mask. The vertices' own rows reach no loss, so
    they, and the edges among the vertices, are not computed.
    """
    vertices, own = graph["vertices"], jnp.eye(len(features))
    scores = features @ graph["edge_kernel"]
    among_photos = jax.nn.sigmoid(scores[:, None] - scores + graph["edge_bias"]) * (1 - own) + own
    squared = jnp.sum((features[:, None] - vertices) ** 2, -1)
    to_vertices = jax.nn.softmax(-squared / CROSS_EDGE_WIDTH, axis=0)  # over the photos
    edges = jnp.concatenate([among_photos + own, to_vertices], axis=1)
    nodes = jnp.concatenate([features, vertices]) * kept / (1 - DROPOUT)
    return jnp.tanh(edges / edges.sum(1, keepdims=True) @ nodes @ graph["kernel"] + graph["bias"])


def stability_loss(vertices: jax.Array, old_vertices: jax.Array) -> jax.Array:
    return jnp.sum((unit_length(vertices) - unit_length(old_vertices)) ** 2, -1).mean()


def _new_graph(key: jax.Array, width: int) -> Params:
    keys = jax.random.split(key, 3)
    return {
        "vertices": jax.random.uniform(keys[0], (VERTICES, width)),
        "edge_kernel": jax.random.truncated_normal(keys[1], -2, 2, (width,)),
        "edge_bias": jnp.full(1, 0.1, jnp.float32),
        "kernel": jax.random.truncated_normal(keys[2], -2, 2, (width, width)),
        "bias": jnp.zeros(width),
    }


def _keep_vertices(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    teacher = {**params["teacher"], "vertices": params["graph"]["vertices"]}
    return {**params, "teacher": teacher}, memory
