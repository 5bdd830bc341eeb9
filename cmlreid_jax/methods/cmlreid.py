"""CMLReID as published: on each task, CASP and AKFP take turns."""

from dataclasses import replace
from itertools import pairwise

import jax
import jax.numpy as jnp

from cmlreid_jax.clip.weights import Clip
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods import akfp, losses, state_statistics
from cmlreid_jax.methods.casp import Casp
from cmlreid_jax.methods.fine_tuning import fine_tuning_stage
from cmlreid_jax.methods.stage import Batch, Memory, Method, Outcome, Params, Stage, Task, Transform
from cmlreid_jax.runtime.hardware import Towers

# Figure 4's concepts.
CONCEPTS = {"SC": "a person wearing the same clothing", "CC": "a person in different clothes"}
RECENTRING_PHOTOS = 128


def build(settings: Settings, towers: Towers) -> Method:
    casp = Casp(settings, towers)

    def init(key: jax.Array, clip: Clip) -> tuple[Params, Memory]:
        width = settings.model.shapes.embedding
        heads, memory = akfp.init(width) if settings.akfp.enabled else ({}, {})
        concepts = {state: clip.embed_phrase(text)[1:-1] for state, text in CONCEPTS.items()}
        params = {**casp.init(key, clip), **heads, "concepts": concepts}
        return params, {**memory, "statistics": state_statistics.empty(width)}

    def stages(task: Task) -> list[Stage]:
        encoder = (
            akfp.akfp_stage(casp, task)
            if settings.akfp.enabled
            else fine_tuning_stage(settings, towers, task)
        )
        encoder = replace(encoder, after=(Transform(_recentre, RECENTRING_PHOTOS),))
        turns = [casp.stage(task), encoder] if settings.casp.enabled else [encoder]
        rounds = min(settings.akfp.rounds, *(stage.steps for stage in turns))
        first, *rest = (
            stage
            for parts in zip(*(_split(stage, rounds) for stage in turns), strict=True)
            for stage in parts
        )
        return [replace(first, before=(Transform(_add_site, photos=None), *first.before)), *rest]

    def probe(params: Params, memory: Memory, features: jax.Array) -> dict[str, jax.Array]:
        concepts = [casp.read_phrase(params, params["concepts"][state]) for state in CONCEPTS]
        texts = casp.text_embeddings(params, memory, features)
        readings = {"concept_similarity": losses.cosines(texts, jnp.concatenate(concepts))}
        if settings.casp.enabled:
            readings["context_state"] = jax.nn.softmax(casp.state_logits(params, memory, features))
        if settings.akfp.enabled:
            weights = jax.nn.softmax(akfp.state_logits(params, memory, features))
            readings["projection_weights"] = weights
            readings["projected"] = akfp.project(params["akfp"]["projections"], weights, features)
        return readings

    return Method(stages, init, probe)


def _add_site(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    statistics = state_statistics.add_site(memory["statistics"], batch.inputs, batch.states)
    return params, {**memory, "statistics": statistics}


def _recentre(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    """Training follows augmented photos; held-out ones, and the next site's, come unaugmented."""
    statistics = state_statistics.follow_drift(memory["statistics"], batch.inputs, momentum=1)
    return params, {**memory, "statistics": state_statistics.limit_gap(statistics, batch.inputs)}


def _split(stage: Stage, rounds: int) -> list[Stage]:
    """Consecutive parts of one budget and one schedule."""

    def part(start: int, stop: int) -> Stage:
        def loss(params: Params, memory: Memory, batch: Batch) -> Outcome:
            progress = (start + batch.progress * (stop - start)) / stage.steps
            return stage.loss(params, memory, batch._replace(progress=progress))

        return replace(
            stage,
            steps=stop - start,
            schedule=lambda step: stage.schedule(start + step),
            loss=loss,
            before=() if start else stage.before,
        )

    cuts = [stage.steps * number // rounds for number in range(rounds + 1)]
    return [part(start, stop) for start, stop in pairwise(cuts)] if rounds > 1 else [stage]
