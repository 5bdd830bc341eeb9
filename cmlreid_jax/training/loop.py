"""The one loop: tasks x stages x steps. It never asks which method it is running."""

import threading
import time
from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np
from jax.sharding import Mesh

from cmlreid_jax.clip.image_tower import ImageTower
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.errors import Interrupted
from cmlreid_jax.methods.stage import Method, Stage, Task, Transform
from cmlreid_jax.pipeline.prefetch import prefetched, progress_bar
from cmlreid_jax.runtime.cluster import any_host
from cmlreid_jax.runtime.mesh import place_rows, split_along
from cmlreid_jax.training.feeding import Feeder, steps_per_dispatch
from cmlreid_jax.training.monitor import Logs, Monitor
from cmlreid_jax.training.state import Position, TrainState
from cmlreid_jax.training.step import apply_transform, make_step, start_optimiser
from cmlreid_jax.workdir.checkpoints import Saver


class Signal(IntEnum):
    """A host's wish. It travels through the step, so every host acts on it at the same one."""

    NONE = 0
    SAVE = 1
    STOP = 2


class Loop:
    """`state` is always one that can be saved and resumed from."""

    def __init__(
        self,
        settings: Settings,
        method: Method,
        tower: ImageTower,
        mesh: Mesh,
        state: TrainState,
        saver: Saver,
        logs: Logs,
        stop: threading.Event,
    ) -> None:
        self.settings, self.method, self.tower, self.mesh = settings, method, tower, mesh
        self.state, self.saver, self.logs, self.stop = state, saver, logs, stop
        self.saved_position, self.saved_at = state.where(), time.monotonic()
        self.signals = {
            signal: place_rows(np.full(mesh.size, signal, np.int32), split_along(mesh))
            for signal in Signal
        }

    def run(
        self, tasks: Sequence[tuple[Task, Sequence[Dataset]]], between_tasks: Callable[[], None]
    ) -> None:
        """`between_tasks` runs on a saved state: at the start if that lies between, and after each.

        `tasks` are those that are not finished, each with its sites.
        """
        try:
            if self.state.where()[1:] == (0, 0):
                between_tasks()
            for task, sites in tasks:
                self._learn(task, sites)
                self.save()
                between_tasks()
        except Interrupted:
            self.save()
            self.saver.wait()
            any_host(False)  # The first host to leave ends the others, so all finish first.
            raise
        finally:
            self.saver.wait()

    def poll(self) -> None:
        """For long work outside the steps."""
        if any_host(self.stop.is_set()):
            raise self._interrupted()

    def save(self) -> None:
        position = self.state.where()
        if position != self.saved_position:
            self.saver.save_state(self.state.to_saved(), *position)
        self.saved_position, self.saved_at = position, time.monotonic()

    def _learn(self, task: Task, sites: Sequence[Dataset]) -> None:
        feeder = Feeder(sites, self.settings, self.tower, self.mesh, self.poll)
        index, stages = task.index, self.method.stages(task)
        for number in range(self.state.where().stage, len(stages)):
            stage, state = stages[number], self.state
            if state.where().step == 0:
                for transform in stage.before:
                    state = self._transformed(state, transform, feeder)
                state = start_optimiser(state, stage, self.settings, self.mesh)
            if stage.reads == "features":
                feeder.features(state.params["encoder"])  # This may stop, so it goes first.
            self.state = state
            self._take_steps(stage, feeder)

            state = self.state
            for transform in stage.after:
                state = self._transformed(state, transform, feeder)
            following = (index, number + 1) if number + 1 < len(stages) else (index + 1, 0)
            self.state = state.moved_to(Position(*following, 0), self.mesh)

    def _transformed(self, state: TrainState, transform: Transform, feeder: Feeder) -> TrainState:
        batch = feeder.transform_batch(state.params["encoder"], transform.photos, state.where())
        return apply_transform(transform, state, batch, self.settings, self.mesh)

    def _take_steps(self, stage: Stage, feeder: Feeder) -> None:
        position, size = self.state.where(), self.settings.batch.size
        stride = steps_per_dispatch(stage, position.step)
        step = make_step(stage, self.settings, self.mesh)
        feed_at = feeder.feeds(stage, position, self.state.params["encoder"], stride)
        firsts = range(position.step, stage.steps, stride)
        label = f"{feeder.name}: {stage.name}"
        section = f"task_{position.task + 1}_stage_{position.stage + 1}_{stage.name}"
        every = self.settings.checkpoints.every_steps
        with (
            prefetched(feed_at, firsts) as feeds,
            progress_bar(label, stage.steps * size, position.step * size) as bar,
        ):
            monitor = Monitor(label, section, stage.steps, size, bar, self.logs)
            for first, feed in zip(firsts, feeds, strict=True):
                self.state, report = step(self.state, feed, self.signals[self._wish()])
                signal = monitor.push(first, report)
                self.saver.check()
                if signal or (every and (first + stride) // every > first // every):
                    if max(signal, monitor.drain()) == Signal.STOP:
                        raise self._interrupted()
                    self.save()
            monitor.drain()

    def _wish(self) -> Signal:
        if self.stop.is_set():
            return Signal.STOP
        interval = 60 * self.settings.checkpoints.every_minutes
        return Signal.SAVE if 0 < interval < time.monotonic() - self.saved_at else Signal.NONE

    def _interrupted(self) -> Interrupted:
        task, stage, step = self.state.where()
        return Interrupted(
            f"Stopped and saved at task {task + 1}, stage {stage + 1}, step {step}. "
            "The same command continues from there."
        )
