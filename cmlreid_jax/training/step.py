"""The one sharded step, which every stage of every method goes through."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh

from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods.stage import Batch, Metrics, Params, Stage, Transform
from cmlreid_jax.pipeline.augment import augment
from cmlreid_jax.runtime.mesh import replicated, state_shardings
from cmlreid_jax.training.state import TrainState

ADAM = optax.scale_by_adam()


class Feed(NamedTuple):
    """The inputs of one dispatch. The first axis counts its steps, and the second is sharded."""

    inputs: jax.Array  # uint8 pixels or float32 features
    labels: jax.Array  # (steps, photos, 4): Batch's photos, people, outfits and states
    clock: jax.Array  # (steps, 2): the schedule's multiplier, and the stage's progress


class Report(NamedTuple):
    metrics: Metrics  # each (steps,)
    signal: jax.Array  # the highest signal that any device sent


Step = Callable[[TrainState, Feed, jax.Array], tuple[TrainState, Report]]


def split_params(params: Params, stage: Stage) -> tuple[dict[str, Params], Params]:
    """({group's path: its leaves}, the frozen leaves), with every leaf under its full path."""
    frozen = flatten_dict(params, sep="/")
    groups = {}
    for group in stage.trains:
        paths = [path for path in frozen if f"{path}/".startswith(f"{group}/")]
        if not paths:
            raise KeyError(f"Stage {stage.name} trains '{group}', which is not a parameter.")
        groups[group] = {path: frozen.pop(path) for path in paths}
    return groups, frozen


def join_params(groups: dict[str, Params], frozen: Params) -> Params:
    trained = {path: leaf for leaves in groups.values() for path, leaf in leaves.items()}
    return unflatten_dict(frozen | trained, sep="/")


def make_step(stage: Stage, settings: Settings, mesh: Mesh) -> Any:
    """A jitted `Step` that takes all of a feed's steps, and consumes the state that it is given."""

    def dispatch(state: TrainState, feed: Feed, signals: jax.Array) -> tuple[TrainState, Report]:
        groups, frozen = split_params(state.params, stage)

        def objective(groups: dict[str, Params], memory: Any, batch: Batch) -> Any:
            # Sharded parameters are gathered whole, so that compute stays data-parallel.
            gathered = jax.lax.with_sharding_constraint(
                (join_params(groups, frozen), memory), replicated(mesh)
            )
            return stage.loss(*gathered, batch)

        def step(carry: Any, one: Feed) -> tuple[Any, Metrics]:
            groups, memory, moments, position = carry
            augment_key, loss_key = jax.random.split(_key(settings.seed, position))
            inputs = one.inputs
            if stage.reads == "images":
                inputs = augment(augment_key, inputs, settings.augmentation)
            photos, people, outfits, states = one.labels.T
            batch = Batch(inputs, photos, people, outfits, states, loss_key, one.clock[1])
            (loss, (memory, metrics)), gradients = jax.value_and_grad(objective, has_aux=True)(
                groups, memory, batch
            )
            metrics = {**metrics, "loss": loss, "gradient_norm": optax.tree.norm(gradients)}
            groups, moments = _adam(stage, groups, gradients, moments, one.clock[0])
            return (groups, memory, moments, position.at[2].add(1)), metrics

        carry = (groups, state.memory, state.optimiser, state.position)
        (groups, memory, moments, position), metrics = jax.lax.scan(step, carry, feed)
        state = TrainState(join_params(groups, frozen), memory, moments, position)
        report = jax.lax.with_sharding_constraint(Report(metrics, signals.max()), replicated(mesh))
        return _laid_out(state, settings, mesh), report

    return jax.jit(dispatch, donate_argnums=0)


def start_optimiser(state: TrainState, stage: Stage, settings: Settings, mesh: Mesh) -> TrainState:
    def moments(groups: dict[str, Params]) -> dict[str, Any]:
        return _laid_out(ADAM.init(groups)._asdict(), settings, mesh)  # type: ignore[union-attr]

    return state._replace(optimiser=jax.jit(moments)(split_params(state.params, stage)[0]))


def apply_transform(
    transform: Transform, state: TrainState, batch: Batch, settings: Settings, mesh: Mesh
) -> TrainState:
    """Leaves `state` usable, so that an interruption can still save it."""

    def apply(params: Params, memory: Any, batch: Batch, position: jax.Array) -> Any:
        batch = batch._replace(key=jax.random.fold_in(_key(settings.seed, position), 2))
        return _laid_out(transform.apply(params, memory, batch), settings, mesh)

    params, memory = jax.jit(apply)(state.params, state.memory, batch, state.position)
    return state._replace(params=params, memory=memory)


def _key(seed: int, position: jax.Array) -> jax.Array:
    key = jax.random.key(seed)
    for coordinate in jnp.unstack(position):
        key = jax.random.fold_in(key, coordinate)
    return key


def _adam(
    stage: Stage, groups: Any, gradients: Any, moments: dict[str, Any], multiplier: jax.Array
) -> tuple[Any, dict[str, Any]]:
    """Adam with L2 added to the gradient, as in PyTorch; not AdamW."""
    decayed = {
        name: optax.tree.add_scale(gradients[name], group.decay, groups[name])
        for name, group in stage.trains.items()
    }
    updates: Any
    updates, adam = ADAM.update(decayed, optax.ScaleByAdamState(**moments))
    stepped = {
        name: optax.tree.add_scale(groups[name], -group.rate * multiplier, updates[name])
        for name, group in stage.trains.items()
    }
    return stepped, adam._asdict()  # type: ignore[union-attr]


def _laid_out(tree: Any, settings: Settings, mesh: Mesh) -> Any:
    shardings = state_shardings(tree, mesh, settings.shard_parameters)
    return jax.lax.with_sharding_constraint(tree, shardings)
