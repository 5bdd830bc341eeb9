"""CLIP-ReID on each task in turn: learn a prompt for each person, then train the encoder on them.

Only the encoder passes from one task to the next.
"""

from dataclasses import dataclass, replace
from typing import cast

import jax
import jax.numpy as jnp

from cmlreid_jax.clip.image_tower import unit_length
from cmlreid_jax.clip.weights import Clip
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods import losses
from cmlreid_jax.methods.fine_tuning import classify, encode, fine_tuning_stage, pair_loss
from cmlreid_jax.methods.schedules import count_steps, rate_multiplier
from cmlreid_jax.methods.stage import (
    Batch,
    Group,
    Memory,
    Method,
    Outcome,
    Params,
    Stage,
    Task,
    Transform,
)
from cmlreid_jax.methods.whitening import in_loss_metric
from cmlreid_jax.runtime.hardware import Towers

PHRASE = "A photo of a person."
SUFFIX_TOKENS = 3  # "person", "." and the end token. A person's own tokens go before them.
PERSON_TOKENS = 4
TOKEN_SCALE = 0.02
IDENTITY_WEIGHT = 0.25
PROMPTS_AT_ONCE = 256


def build(settings: Settings, towers: Towers) -> Method:
    method = ClipReid(settings, towers)
    return Method(lambda task: [method.prompt_stage(task), method.encoder_stage(task)], _init)


@dataclass(frozen=True)
class ClipReid:
    settings: Settings
    towers: Towers

    def prompt_stage(self, task: Task) -> Stage:
        def draw_prompts(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
            shape = (task.people, PERSON_TOKENS, self.settings.model.shapes.text.width)
            return {**params, "prompts": TOKEN_SCALE * jax.random.normal(batch.key, shape)}, memory

        schedule = self.settings.casp.schedule
        steps = count_steps(schedule, self.settings.batch, task)
        return Stage(
            name="prompts",
            reads="features",
            trains={"prompts": Group(schedule.rate, self.settings.weight_decay)},
            steps=steps,
            schedule=rate_multiplier(schedule, steps),
            loss=self.prompt_loss,
            before=(Transform(draw_prompts),),
        )

    def encoder_stage(self, task: Task) -> Stage:
        stage = fine_tuning_stage(self.settings, self.towers, task)
        return replace(
            stage,
            trains={**stage.trains, "pooled_classifier": stage.trains["classifier"]},
            loss=self.encoder_loss,
            before=(
                *stage.before,
                Transform(_start_pooled_classifier, photos=None),
                Transform(self._fix_texts),
            ),
            after=(Transform(_drop_people),),
        )

    def prompt_loss(self, params: Params, memory: Memory, batch: Batch) -> Outcome:
        # The text tower reads each person's prompt once, not once for each photo.
        people, rows = jnp.unique(
            batch.people, return_inverse=True, size=self.settings.batch.people
        )
        texts = self._read(params, params["prompts"][people])[rows]
        same = batch.people[:, None] == batch.people
        contrast = losses.contrastive_loss(batch.inputs @ texts.T, same, jnp.ones_like(same))
        return contrast, (memory, {"contrastive": contrast})

    def encoder_loss(self, params: Params, memory: Memory, batch: Batch) -> Outcome:
        def cross_entropy(logits: jax.Array) -> jax.Array:
            return losses.identity_loss(logits, batch.people, self.settings.encoder.label_smoothing)

        plain = encode(self.towers, params["encoder"], batch.inputs)
        depths = plain._replace(projected=in_loss_metric(params, plain.projected))
        terms = {
            "identity": cross_entropy(classify(params["pooled_classifier"], depths.pooled))
            + cross_entropy(classify(params["classifier"], depths.projected)),
            "triplet": jnp.stack([pair_loss(self.settings, f, batch.people) for f in depths]).sum(),
            "image_to_text": cross_entropy(plain.projected @ params["person_texts"].T),
        }
        total = IDENTITY_WEIGHT * terms["identity"] + terms["triplet"] + terms["image_to_text"]
        return total, (memory, terms)

    def _read(self, params: Params, prompts: jax.Array) -> jax.Array:
        """People's own (people, tokens, width) tokens, to their (people, width) text embeddings."""
        text = params["text"]
        suffixes = jnp.broadcast_to(text["suffix"], (len(prompts), *text["suffix"].shape))
        endings = jnp.concatenate([prompts, suffixes], axis=1)
        variables = {"params": text["tower"]}
        return cast(jax.Array, self.towers.text.apply(variables, text["prefix"], endings))

    def _fix_texts(self, params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
        params = dict(params)
        prompts = params.pop("prompts")
        texts = jax.lax.map(
            lambda prompt: self._read(params, prompt[None])[0], prompts, batch_size=PROMPTS_AT_ONCE
        )
        return {**params, "person_texts": texts}, memory


def _init(key: jax.Array, clip: Clip) -> tuple[Params, Memory]:
    phrase = clip.embed_phrase(PHRASE)
    prefix, suffix = phrase[:-SUFFIX_TOKENS], phrase[-SUFFIX_TOKENS:]
    return {"text": {"tower": clip.text_params(), "prefix": prefix, "suffix": suffix}}, {}


def _start_pooled_classifier(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    """Only f_v is cached, so its classifier is carried back through its neck and the projection."""
    deviations = losses.deviations(in_loss_metric(params, batch.inputs))
    projection = in_loss_metric(params, params["encoder"]["projection"]["kernel"])
    kernel = projection / deviations @ params["classifier"]["kernel"]
    classifier = {"scale": jnp.ones(len(kernel)), "kernel": unit_length(kernel.T).T}
    return {**params, "pooled_classifier": classifier}, memory


def _drop_people(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    return {name: params[name] for name in ("encoder", "text")}, memory
