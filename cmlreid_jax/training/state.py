"""The train state: one pytree that holds all that a run has learned, and where it stands."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from cmlreid_jax.clip.weights import load_clip
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods.stage import Memory, Method, Params
from cmlreid_jax.runtime.mesh import place, state_shardings
from cmlreid_jax.workdir.checkpoints import load_state
from cmlreid_jax.workdir.layout import Workdir


class Position(NamedTuple):
    """The next step to take, all from 0. At step 0 the stage's `before` has yet to run."""

    task: int
    stage: int
    step: int


class TrainState(NamedTuple):
    params: Params
    memory: Memory
    optimiser: dict[str, Any]  # Adam's count and moments; empty between stages
    position: jax.Array  # a Position, as int32

    def where(self) -> Position:
        return Position(*np.asarray(self.position).tolist())

    def moved_to(self, position: Position, mesh: Mesh) -> "TrainState":
        return self._replace(optimiser={}, position=place(np.array(position, np.int32), mesh))

    def to_saved(self) -> dict[str, Any]:
        return {name: tree for name, tree in self._asdict().items() if jax.tree.leaves(tree)}


def initial_state(settings: Settings, method: Method, mesh: Mesh) -> TrainState:
    clip = load_clip(settings.model.weights, settings.model.shapes, settings.model.size)
    params, memory = method.init(jax.random.key(settings.seed), clip)
    params = {"encoder": clip.image_params(), **params}
    state = TrainState(params, memory, {}, np.zeros(3, np.int32))  # type: ignore[arg-type]
    return place(state, mesh, settings.shard_parameters)


def restore_state(workdir: Workdir, settings: Settings, mesh: Mesh) -> TrainState | None:
    saved = load_state(workdir, lambda tree: state_shardings(tree, mesh, settings.shard_parameters))
    return TrainState(**{"memory": {}, "optimiser": {}, **saved}) if saved else None
