"""Context-Aware Semantic Prompts: Eq. 2 to 5, and the stage that learns them."""

from dataclasses import dataclass
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from cmlreid_jax.clip.layers import Block, layer_norm
from cmlreid_jax.clip.weights import Clip
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.errors import InputError
from cmlreid_jax.methods import losses, state_statistics
from cmlreid_jax.methods.schedules import count_steps, rate_multiplier
from cmlreid_jax.methods.stage import Batch, Group, Memory, Outcome, Params, Stage, Task
from cmlreid_jax.runtime.hardware import Towers

CONTEXT_TOKENS = 8
TOKEN_SCALE = 0.02  # about the size of CLIP's own token embeddings
_small = nn.initializers.normal(TOKEN_SCALE)


class ContextEncoder(nn.Module):
    """Eq. 2: standardised f_v (photos, width) to the context c (photos, `width`)."""

    width: int
    dynamic: bool

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        query = self.param("query", _small, (self.width,))
        if not self.dynamic:
            return jnp.broadcast_to(query, (len(features), self.width))
        pieces = features.reshape(len(features), CONTEXT_TOKENS, -1)
        # Each piece has its own matrix: their coordinates mean different things.
        start = nn.initializers.lecun_normal(batch_axis=0)
        kernel = self.param("pieces", start, (*pieces.shape[1:], self.width))
        tokens = jnp.einsum("btd,tdw->btw", pieces, kernel)
        tokens = Block(1, jnp.float32, name="block")(tokens)
        pooled = jnp.einsum("bt,btw->bw", nn.softmax(tokens @ query), tokens)
        return layer_norm("norm", jnp.float32)(pooled)


class Modulator(nn.Module):
    """Eq. 3: P_base (tokens, width) and c to P_mod (photos, `tokens`, width)."""

    tokens: int

    @nn.compact
    def __call__(self, base: jax.Array, context: jax.Array) -> jax.Array:
        width, hidden = base.shape[-1], 4 * context.shape[-1]
        summary = nn.Dense(hidden, use_bias=False, name="base")(base.mean(0))
        mixed = nn.gelu(nn.Dense(hidden, name="context")(context) + summary)
        tokens = TOKEN_SCALE * nn.Dense(self.tokens * width, name="tokens")(mixed)
        return tokens.reshape(len(context), self.tokens, width)


@dataclass(frozen=True)
class Casp:
    """Owns params["casp"] and params["context_state"], and the frozen params["text"]."""

    settings: Settings
    towers: Towers

    @property
    def context_encoder(self) -> ContextEncoder:
        return ContextEncoder(self.settings.casp.context_width, self.settings.casp.dynamic_context)

    @property
    def modulator(self) -> Modulator:
        return Modulator(self.settings.casp.modulation_tokens)

    def init(self, key: jax.Array, clip: Clip) -> Params:
        casp, shapes = self.settings.casp, self.settings.model.shapes
        phrase = clip.embed_phrase(casp.phrase)
        if not 2 < len(phrase) <= shapes.context - casp.modulation_tokens:
            raise InputError(
                f"casp.phrase has {len(phrase) - 2} tokens; "
                f"it needs 1 to {shapes.context - casp.modulation_tokens - 2}."
            )

        @jax.jit
        def networks(key: jax.Array) -> Params:
            features, context = jnp.zeros((1, shapes.embedding)), jnp.zeros((1, casp.context_width))
            keys = jax.random.split(key)
            return {
                "context": self.context_encoder.init(keys[0], features)["params"],
                "modulator": self.modulator.init(keys[1], phrase[1:-1], context)["params"],
            }

        return {
            "text": {"tower": clip.text_params(), "start": phrase[:1], "end": phrase[-1:]},
            "casp": {"base": phrase[1:-1], **networks(key)},
            "context_state": zero_classifier(casp.context_width),
        }

    def context(self, params: Params, memory: Memory, features: jax.Array) -> jax.Array:
        inputs = state_statistics.standardise(memory["statistics"], features)
        variables = {"params": params["casp"]["context"]}
        return cast(jax.Array, self.context_encoder.apply(variables, inputs))

    def state_logits(self, params: Params, memory: Memory, features: jax.Array) -> jax.Array:
        """The context encoder's own guess at the clothing state (Figure 3)."""
        return linear(params["context_state"], self.context(params, memory, features))

    def text_embeddings(self, params: Params, memory: Memory, features: jax.Array) -> jax.Array:
        """Eq. 4 and 5: e_T of [start, P_base, P_mod, end] for each photo's f_v."""
        base = params["casp"]["base"]
        if not self.settings.casp.enabled:
            return jnp.broadcast_to(self.read_phrase(params, base), features.shape)
        variables = {"params": params["casp"]["modulator"]}
        modulation = self.modulator.apply(variables, base, self.context(params, memory, features))
        return self._read(params, base, cast(jax.Array, modulation))

    def read_phrase(self, params: Params, words: jax.Array) -> jax.Array:
        """The text tower's (1, width) embedding of the token embeddings `words`."""
        return self._read(params, words, jnp.zeros((1, 0, words.shape[-1])))

    def _read(self, params: Params, shared: jax.Array, own: jax.Array) -> jax.Array:
        text = params["text"]
        prefix = jnp.concatenate([text["start"], shared])
        end = jnp.broadcast_to(text["end"], (len(own), *text["end"].shape))
        endings = jnp.concatenate([own, end], axis=1)
        return cast(jax.Array, self.towers.text.apply({"params": text["tower"]}, prefix, endings))

    def loss(self, params: Params, memory: Memory, batch: Batch) -> Outcome:
        texts = self.text_embeddings(params, memory, batch.inputs)
        logits = losses.cosines(batch.inputs, texts) / self.settings.casp.temperature
        # e_T is made from f_v and could copy it, so a photo is never paired with itself.
        other_photo = batch.photos[:, None] != batch.photos
        contrast = losses.contrastive_loss(
            logits, batch.people[:, None] == batch.people, other_photo
        )
        state = state_statistics.state_loss(
            memory["statistics"], batch.key, lambda draws: self.state_logits(params, memory, draws)
        )
        return contrast + state, (memory, {"contrastive": contrast, "state": state})

    def stage(self, task: Task) -> Stage:
        schedule = self.settings.casp.schedule
        steps = count_steps(schedule, self.settings.batch, task)
        return Stage(
            name="CASP",
            reads="features",
            trains={
                "casp": Group(schedule.rate, self.settings.weight_decay),
                "context_state": Group(schedule.rate),
            },
            steps=steps,
            schedule=rate_multiplier(schedule, steps),
            loss=self.loss,
        )


def zero_classifier(width: int) -> Params:
    return {"kernel": jnp.zeros((width, 2)), "bias": jnp.zeros(2)}


def linear(layer: Params, inputs: jax.Array) -> jax.Array:
    return inputs @ layer["kernel"] + layer["bias"]
