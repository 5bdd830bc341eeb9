"""The one sharded step, which every stage of every method goes through."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from cmlreid_jax.config.settings import Augmentation, Settings
from cmlreid_jax.methods.stage import (
    Batch,
    Group,
    Loss,
    Memory,
    Metrics,
    Params,
    Stage,
    Transform,
    without,
)
from cmlreid_jax.pipeline.augment import augment
from cmlreid_jax.runtime.hardware import compiler_options, compute_dtype
from cmlreid_jax.runtime.mesh import replicated, state_shardings
from cmlreid_jax.training.state import TrainState

ADAM: Any = optax.scale_by_adam()


class Feed(NamedTuple):
    """The inputs of one dispatch. The first axis counts its steps, and the second is sharded."""

    inputs: jax.Array  # uint8 pixels or float32 features
    labels: jax.Array  # (steps, photos, 4): Batch's photos, people, outfits and states
    clock: jax.Array  # (steps, 2): the schedule's multiplier, and the stage's progress
    keys: jax.Array  # (steps, 2): each step's random key, as uint32


class Report(NamedTuple):
    metrics: Metrics  # each (steps,)
    signal: jax.Array  # the highest signal that any device sent


class _Layout(NamedTuple):
    mesh: Mesh
    shard: bool

    def constrain(self, tree: Any) -> Any:
        return jax.lax.with_sharding_constraint(tree, state_shardings(tree, self.mesh, self.shard))


@dataclass(frozen=True)
class Step:
    """Takes all of a feed's steps, and consumes the state that it is given."""

    jitted: Any
    paths: tuple[str, ...]

    def arguments(self, state: TrainState, feed: Feed, signals: jax.Array) -> tuple[Any, ...]:
        """Frozen parameters go in apart, so that those unused drop out of the compiled step."""
        trained, frozen = split_params(state.params, self.paths)
        return state._replace(params=trained), frozen, feed, signals

    def __call__(
        self, state: TrainState, feed: Feed, signals: jax.Array
    ) -> tuple[TrainState, Report]:
        trained, frozen, *rest = self.arguments(state, feed, signals)
        state, report = self.jitted(trained, frozen, *rest)
        return state._replace(params=join_params(state.params, frozen)), report


def make_step(stage: Stage, settings: Settings, mesh: Mesh) -> Step:
    augmentation = settings.augmentation if stage.reads == "images" else None
    if augmentation and stage.whole_photos:
        augmentation = replace(augmentation, erasing=0.0)
    layout = _Layout(mesh, settings.shard_parameters)
    tune = stage.reads == "features" and compute_dtype(settings.model) == jnp.bfloat16
    jitted = _jit_step(stage.loss, tuple(stage.trains.items()), augmentation, layout, tune)
    return Step(jitted, tuple(stage.trains))


def start_optimiser(state: TrainState, stage: Stage, settings: Settings, mesh: Mesh) -> TrainState:
    trained, _ = split_params(state.params, stage.trains)
    return state._replace(optimiser=_new_moments(_Layout(mesh, settings.shard_parameters), trained))


def apply_transform(
    transform: Transform, state: TrainState, batch: Batch, settings: Settings, mesh: Mesh
) -> TrainState:
    """Leaves `state` usable, so that an interruption can still save it.

    An encoder that the transform does not touch stays the same object, so its features stay cached.
    """
    layout = _Layout(mesh, settings.shard_parameters)
    params, memory = _transformed(transform, layout, state.params, state.memory, batch)
    return state._replace(params={"encoder": state.params["encoder"], **params}, memory=memory)


def split_params(params: Params, paths: Iterable[str]) -> tuple[Params, Params]:
    """({path: the subtree there}, the rest)."""

    def cut(tree: Params, path: str) -> tuple[Any, Params]:
        name, _, deeper = path.partition("/")
        rest = dict(tree)
        part = rest.pop(name)
        if deeper:
            part, rest[name] = cut(part, deeper)
        return part, rest

    parts = {}
    for path in paths:
        parts[path], params = cut(params, path)
    return parts, params


def join_params(parts: Params, rest: Params) -> Params:
    for path, part in parts.items():
        name, _, deeper = path.partition("/")
        rest = {**rest, name: join_params({deeper: part}, rest[name]) if deeper else part}
    return rest


@lru_cache(maxsize=4)  # A later task with the same loss and shapes is not traced again.
def _jit_step(
    loss: Loss,
    groups: tuple[tuple[str, Group], ...],
    augmentation: Augmentation | None,
    layout: _Layout,
    tune_products: bool,
) -> Any:
    whole = replicated(layout.mesh)

    def dispatch(
        state: TrainState, frozen: Params, feed: Feed, signals: jax.Array
    ) -> tuple[TrainState, Report]:
        def objective(trained: Params, memory: Memory, batch: Batch) -> Any:
            # Sharded parameters are gathered whole, so that compute stays data-parallel.
            params, gathered = jax.lax.with_sharding_constraint(
                (join_params(trained, frozen), memory), whole
            )
            value, (updated, metrics) = loss(params, gathered, batch)
            # What the loss only hands on, such as fusion's encoders, is then never gathered.
            memory = jax.tree.map(
                lambda own, given, new: own if new is given else new, memory, gathered, updated
            )
            return value, (memory, metrics)

        def step(state: TrainState, one: Feed) -> tuple[TrainState, Metrics]:
            augment_key, key = jax.random.split(jax.random.wrap_key_data(one.keys))
            inputs = augment(augment_key, one.inputs, augmentation) if augmentation else one.inputs
            photos, people, outfits, states = one.labels.T
            batch = Batch(inputs, photos, people, outfits, states, key, one.clock[1])
            (value, (memory, metrics)), gradients = jax.value_and_grad(objective, has_aux=True)(
                state.params, state.memory, batch
            )
            metrics = {**metrics, "loss": value, "gradient_norm": optax.tree.norm(gradients)}
            trained, moments = _adam(dict(groups), state, gradients, multiplier=one.clock[0])
            return TrainState(trained, memory, moments, state.position.at[2].add(1)), metrics

        state, metrics = jax.lax.scan(step, state, feed)
        report = jax.lax.with_sharding_constraint(Report(metrics, signals.max()), whole)
        return layout.constrain(state), report

    return jax.jit(dispatch, donate_argnums=0, compiler_options=compiler_options(tune_products))


def _adam(
    groups: Mapping[str, Group], state: TrainState, gradients: Params, multiplier: jax.Array
) -> tuple[Params, dict[str, Any]]:
    """Adam with L2 added to the gradient, as in PyTorch; not AdamW."""
    decayed = {
        path: optax.tree.add_scale(gradients[path], group.decay, state.params[path])
        for path, group in groups.items()
    }
    updates, adam = ADAM.update(decayed, optax.ScaleByAdamState(**state.optimiser))
    stepped = {
        path: optax.tree.add_scale(state.params[path], -group.rate * multiplier, updates[path])
        for path, group in groups.items()
    }
    return stepped, adam._asdict()


@partial(jax.jit, static_argnums=0)
def _new_moments(layout: _Layout, trained: Params) -> dict[str, Any]:
    return layout.constrain(ADAM.init(trained)._asdict())


@partial(jax.jit, static_argnums=(0, 1))
def _transformed(
    transform: Transform, layout: _Layout, params: Params, memory: Memory, batch: Batch
) -> tuple[Params, Memory]:
    batch = batch._replace(key=jax.random.wrap_key_data(batch.key))
    found = jax.tree.leaves(params["encoder"])
    params, memory = transform.apply(params, memory, batch)
    if list(map(id, jax.tree.leaves(params["encoder"]))) == list(map(id, found)):
        params = without(params, "encoder")
    return layout.constrain((params, memory))
