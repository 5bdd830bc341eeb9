import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cmlreid_jax.config.load import load_settings
from cmlreid_jax.datasets.load import load_dataset
from cmlreid_jax.methods.registry import build_method
from cmlreid_jax.methods.stage import Group, Stage
from cmlreid_jax.runtime.hardware import build_towers
from cmlreid_jax.runtime.mesh import make_mesh, place, place_rows, split_along
from cmlreid_jax.training.feeding import Feeder, describe_task
from cmlreid_jax.training.state import Position, TrainState, initial_state
from cmlreid_jax.training.step import Feed, apply_transform, make_step, start_optimiser
from tests.support import FEW_STEPS, flat


def no_signal(mesh):
    return place_rows(np.zeros(mesh.size, np.int32), split_along(mesh))


def test_the_update_is_adam_with_l2_in_the_gradient():
    def loss(params, memory, batch):
        return jnp.sum(params["a"] ** 2) + jnp.sum(params["ab"]), (memory, {})

    settings, mesh = load_settings("tiny"), make_mesh()
    stage = Stage("s", "features", {"a": Group(rate=0.1, decay=3)}, 3, lambda step: 1, loss)
    start = np.array([1, -0.01], np.float32)
    state = place(TrainState({"a": start, "ab": start}, {}, {}, np.zeros(3, np.int32)), mesh)
    multipliers = [1, 0.5, 2]
    clock = np.array([[m, 0] for m in multipliers], np.float32)
    feed = place(
        Feed(
            np.zeros((3, 8, 1), np.float32),
            np.zeros((3, 8, 4), np.int32),
            clock,
            np.zeros((3, 2), np.uint32),
        ),
        mesh,
    )
    state = start_optimiser(state, stage, settings, mesh)
    state, report = make_step(stage, settings, mesh)(state, feed, no_signal(mesh))

    weight, mean, square = start.astype(float), 0, 0
    for count, multiplier in enumerate(multipliers, 1):
        gradient = 2 * weight + 3 * weight
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        direction = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
        weight -= 0.1 * multiplier * direction
    np.testing.assert_allclose(state.params["a"], weight, atol=1e-5)
    np.testing.assert_array_equal(state.params["ab"], start)
    assert state.where() == (0, 0, 3) and report.metrics["loss"].shape == (3,)


@pytest.mark.parametrize(
    ("arguments", "encoder"),
    [
        ("", "encoder/"),
        (
            ",encoder.frozen_blocks=1,model.precision=bfloat16",
            ("encoder/block_1/", "encoder/final_norm/", "encoder/projection/"),
        ),
    ],
)
def test_each_stage_changes_its_own_parameters_and_compiles_once(drawn_sites, arguments, encoder):
    # A seed of its own keeps other tests' shapes out of this step's cache.
    settings, mesh = load_settings(f"{FEW_STEPS}{arguments},seed=41"), make_mesh()
    towers, sites = build_towers(settings.model), [load_dataset(drawn_sites[0][0])]
    method = build_method(settings, towers)
    state = initial_state(settings, method, mesh)
    feeder = Feeder(sites, settings, towers.image, mesh, lambda: None)
    own = {"CASP": [("casp/", "context_state/")], "AKFP": [encoder, "classifier/", "akfp/"]}
    for stage in method.stages(describe_task(0, sites)):
        for transform in stage.before:
            batch = feeder.transform_batch(state.params["encoder"], transform.photos, state.where())
            state = apply_transform(transform, state, batch, settings, mesh)
        before = jax.tree.map(np.copy, flat(state.params))
        state, step = (
            start_optimiser(state, stage, settings, mesh),
            make_step(stage, settings, mesh),
        )
        feed = feeder.feeds(stage, Position(0, 0, 0), state.params["encoder"], 1)
        for number in range(3):
            state, _ = step(state, feed(number), no_signal(mesh))
        after = flat(state.params)
        changed = {path for path in after if (after[path] != before[path]).any()}
        assert changed == {path for path in after if any(map(path.startswith, own[stage.name]))}
        assert {leaf.dtype for leaf in after.values()} == {np.dtype("float32")}
        assert step.jitted._cache_size() == 1
