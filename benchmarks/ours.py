"""This project's side: the steps that `cmlreid train` takes, and the `Encoder` that users load.

encoder-step: AKFP on a task of Market-1501's size. From uint8 pixels on the device: augmentation,
    the image tower, the prompts and the text tower, every loss, the gradient and Adam.
prompt-step: CASP on features on the device, as many steps to a dispatch as the loop takes.
embedding, one-image: `cmlreid_jax.load(run).embed(paths)`, from JPEG files to a NumPy array.
"""

import tempfile
from dataclasses import asdict
from itertools import cycle
from pathlib import Path
from typing import Any

import jax
import numpy as np

import cmlreid_jax
from benchmarks.kernels import trace_kernels
from benchmarks.made_up import pixels_of
from benchmarks.workload import DISTINCT_BATCHES, MARKET, Part, Timed, Workload, require_finite
from cmlreid_jax.clip.weights import load_clip
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods.registry import build_method
from cmlreid_jax.methods.stage import Batch, SiteSize, Task
from cmlreid_jax.pipeline.sampling import Sampler
from cmlreid_jax.runtime.hardware import (
    build_towers,
    compute_dtype,
    configure_jax,
    describe_hardware,
)
from cmlreid_jax.runtime.mesh import make_mesh, place, place_rows, split_along
from cmlreid_jax.training.feeding import steps_per_dispatch
from cmlreid_jax.training.state import initial_state
from cmlreid_jax.training.step import Feed, Report, apply_transform, make_step, start_optimiser
from cmlreid_jax.workdir.checkpoints import Saver
from cmlreid_jax.workdir.layout import Workdir

PROMPT_STAGE, ENCODER_STAGE = 0, 1
PROFILED_DISPATCHES = 5


class Stepper:
    """A stage of the first task, set up as the loop does it, on made-up features and pixels."""

    def __init__(self, settings: Settings, number: int, stride: int | None = None) -> None:
        self.settings, self.mesh = settings, make_mesh()
        method = build_method(settings, build_towers(settings.model))
        stages = method.stages(Task(0, (SiteSize(MARKET.train, MARKET.people),)))
        self.stage = stages[number]
        self.stride = stride or steps_per_dispatch(self.stage, 0)

        photos = np.arange(MARKET.train, dtype=np.int32)
        self.people = people = photos % MARKET.people
        self.labels = np.stack([photos, people, people, np.zeros_like(people)], axis=1)
        shape = (len(photos), settings.model.shapes.embedding)
        noise = np.random.default_rng(0).standard_normal(shape, np.float32)
        self.features = noise[::-1] + noise[people]
        key, zero = np.zeros(2, np.uint32), np.zeros((), np.float32)
        whole = Batch(*place((self.features, *self.labels.T, key, zero), self.mesh))

        state = initial_state(settings, method, self.mesh)
        for stage in stages[: number + 1]:
            for transform in stage.before:
                state = apply_transform(transform, state, whole, settings, self.mesh)
        self.state = start_optimiser(state, self.stage, settings, self.mesh)
        self.step = make_step(self.stage, settings, self.mesh)
        self.signals = place_rows(np.zeros(self.mesh.size, np.int32), split_along(self.mesh))
        self.feeds = cycle([self._feed(index) for index in range(DISTINCT_BATCHES)])

    def dispatch(self) -> Report:
        self.state, report = self.step(self.state, next(self.feeds), self.signals)
        return report

    def wait(self, report: Report) -> None:
        jax.block_until_ready(self.state)
        require_finite(float(np.asarray(report.metrics["loss"])[-1]))

    def _feed(self, index: int) -> Feed:
        sampler = Sampler(self.people, self.settings.batch, (index,))
        rows = np.stack([sampler.rows(step) for step in range(self.stride)])
        inputs = self.features[rows]
        if self.stage.reads == "images":
            size = self.settings.model.size
            inputs = np.stack([pixels_of(self.people[batch], batch, size) for batch in rows])
        sharding = split_along(self.mesh, axis=1)
        clock = place(np.tile(np.array([1, 0], np.float32), (self.stride, 1)), self.mesh)
        keys = place(rows[:, :2].astype(np.uint32), self.mesh)
        return Feed(
            place_rows(inputs, sharding), place_rows(self.labels[rows], sharding), clock, keys
        )


def hardware(work: Workload) -> Part:
    yield {**describe_hardware(work.settings().model), "backend": jax.default_backend()}


def ceiling(work: Workload) -> Part:
    configure_jax()
    values = np.random.default_rng(0).standard_normal((2, *[work.matrix_side] * 2), np.float32)
    left, right = (jax.device_put(x).astype(compute_dtype(work.settings().model)) for x in values)
    yield from Timed(lambda: left @ right, jax.block_until_ready).part(work)


def encoder_step(work: Workload) -> Part:
    return _step(work, work.encoder_settings(), ENCODER_STAGE)


def prompt_step(work: Workload) -> Part:
    return _step(work, work.settings(), PROMPT_STAGE)


def embedding(work: Workload) -> Part:
    encoder, paths = _load_encoder(work), work.photos()
    yield from Timed(lambda: encoder.embed(paths), units=len(paths)).part(work)


def one_image(work: Workload) -> Part:
    encoder, paths = _load_encoder(work), cycle(work.photos())
    yield from Timed(lambda: encoder.embed([next(paths)])).part(work)


def scoring(work: Workload) -> Part:
    from benchmarks.scoring import measure

    configure_jax()
    yield {}
    yield measure(queries=200, gallery=1000, width=32, people=50) if work.tiny else measure()


def _step(work: Workload, settings: Settings, number: int) -> Part:
    configure_jax()
    stepper = Stepper(settings, number)
    timed = Timed(stepper.dispatch, stepper.wait, stepper.stride)
    yield from timed.part(work, steps_per_dispatch=stepper.stride)
    if work.profile:
        folder = Path(work.profile) / stepper.stage.name
        calls = PROFILED_DISPATCHES if work.gpu else 1
        yield {"profile": trace_kernels(lambda: timed.run(calls), calls * stepper.stride, folder)}
        arguments = stepper.step.arguments(stepper.state, next(stepper.feeds), stepper.signals)
        lowered = stepper.step.jitted.lower(*arguments)
        (folder / "step.hlo.txt").write_text(lowered.compile().as_text())


def _load_encoder(work: Workload) -> Any:
    settings, workdir = work.settings(), Workdir(Path(tempfile.mkdtemp(dir=work.scratch)))
    model, saver = settings.model, Saver(workdir)
    workdir.write_description({"settings": asdict(settings), "sites": []})
    saver.save_encoder(load_clip(model.weights, model.shapes, model.size).image_params(), model, 1)
    saver.wait()
    return cmlreid_jax.load(workdir.path)
