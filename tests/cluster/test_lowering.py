"""The paper's steps, lowered for accelerators from shapes alone."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cmlreid_jax.clip.weights import Clip
from cmlreid_jax.config.load import load_settings
from cmlreid_jax.methods.registry import build_method
from cmlreid_jax.methods.stage import Batch, SiteSize, Task
from cmlreid_jax.runtime.hardware import build_towers
from cmlreid_jax.runtime.mesh import make_mesh, replicated, split_along, state_shardings
from cmlreid_jax.training.state import TrainState
from cmlreid_jax.training.step import Feed, apply_transform, make_step, start_optimiser

MARKET = SiteSize(images=12_936, people=751)


def abstract_step(settings, name, mesh):
    """(the jitted step of the stage `name` on a site of Market-1501's size, its arguments)."""
    towers, shapes, size = build_towers(settings.model), settings.model.shapes, settings.model.size
    method = build_method(settings, towers)
    stages = method.stages(Task(0, (MARKET,)))
    stage = next(stage for stage in stages if stage.name == name)

    def state_before_the_first_step():
        key, token = jax.random.key(0), jnp.zeros((1, shapes.text.width))
        clip = Clip(
            lambda: towers.image.init(key, jnp.zeros((1, *size, 3)))["params"],
            lambda: towers.text.init(key, token, token[None])["params"],
            lambda phrase: token.repeat(len(phrase.split()) + 2, axis=0),
        )
        params, memory = method.init(key, clip)
        state = TrainState(
            {"encoder": clip.image_params(), **params}, memory, {}, jnp.zeros(3, int)
        )
        features, labels = (
            jnp.zeros((MARKET.images, shapes.embedding)),
            jnp.zeros(MARKET.images, int),
        )
        for transform in stage.before:
            batch = Batch(features, labels, labels, labels, labels, jax.random.key_data(key), 0.0)
            state = apply_transform(transform, state, batch, settings, mesh)
        return start_optimiser(state, stage, settings, mesh)

    def array(shape, dtype, sharding):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    state = jax.eval_shape(state_before_the_first_step)
    layout = state_shardings(state, mesh, settings.shard_parameters)
    state = jax.tree.map(lambda leaf, where: array(leaf.shape, leaf.dtype, where), state, layout)
    rows, by_photo = (1, settings.batch.size), split_along(mesh, axis=1)
    row, dtype = ((*size, 3), np.uint8) if stage.reads == "images" else ((shapes.embedding,), "f4")
    feed = Feed(
        array(rows + row, dtype, by_photo),
        array((*rows, 4), np.int32, by_photo),
        array((1, 2), np.float32, replicated(mesh)),
        array((1, 2), np.uint32, replicated(mesh)),
    )
    signals = array((mesh.size,), np.int32, split_along(mesh))
    return make_step(stage, settings, mesh), (state, feed, signals)


@pytest.mark.parametrize(("stage", "width"), [("CASP", 512), ("AKFP", 768)])
def test_the_full_size_step_lowers_for_tpu_and_cuda(stage, width):
    settings = load_settings("paper:model.precision=bfloat16,shard_parameters=true")
    step, arguments = abstract_step(settings, stage, make_mesh())
    exported = jax.export.export(step.jitted, platforms=("tpu", "cuda"))(
        *step.arguments(*arguments)
    )
    assert (exported.platforms, exported.nr_devices) == (("tpu", "cuda"), 4)
    module = exported.mlir_module()
    assert re.search(rf"dot_general.*tensor<{width}x{4 * width}xbf16>", module)
    assert "f64" not in re.findall(r"tensor<(?:\d+x)*(\w+)>", module)
    encoder = arguments[0].params["encoder"]
    assert 85e6 < sum(leaf.size for leaf in jax.tree.leaves(encoder)) < 87e6
    kernel = encoder["block_11"]["mlp_in"]["kernel"]
    assert kernel.sharding.shard_shape(kernel.shape) == (768 // 4, 3072)


def test_a_sharded_step_does_not_gather_memory_that_its_loss_only_hands_on():
    settings, mesh = load_settings("tiny:method=sft,shard_parameters=true"), make_mesh()
    step, (state, *rest) = abstract_step(settings, "encoder", mesh)
    idle = jax.ShapeDtypeStruct((400, 777), np.float32, sharding=split_along(mesh))
    arguments = step.arguments(state._replace(memory={"idle": idle}), *rest)
    program = step.jitted.lower(*arguments).compile().as_text()
    assert "f32[100,777]" in program and "f32[400,777]" not in program
