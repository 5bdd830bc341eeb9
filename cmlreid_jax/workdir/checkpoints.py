"""Trees of arrays on disk, through Orbax: each task's encoder, and the latest full state."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp

from cmlreid_jax.clip.weights import Params, load_clip
from cmlreid_jax.config.fields import to_settings
from cmlreid_jax.config.settings import Model
from cmlreid_jax.errors import InputError, RunError, first_line
from cmlreid_jax.runtime.cluster import is_leader
from cmlreid_jax.workdir.layout import Workdir

CHECKPOINT_VERSION = 1
UNTRAINED = "clip"
_UNFINISHED = ".orbax-checkpoint-tmp"
_STATE_NAME = re.compile(r"task-(\d+)-stage-(\d+)-step-(\d+)")


def load_encoder(run: str | Path, task: int | None = None) -> tuple[Model, Params]:
    """The NumPy parameters of a run's latest encoder, or `task`'s; or untrained CLIP's."""
    if run == UNTRAINED:
        if task is not None:
            raise InputError(f"'{UNTRAINED}' is the untrained encoder and has no task {task}.")
        model = Model()
        return model, load_clip(model.weights, model.shapes, model.size).image_params()
    workdir = Workdir(Path(run))
    finished = workdir.finished_tasks()
    if not finished:
        workdir.description()
        raise InputError(f"{run} has no finished task yet. Let `cmlreid train` finish one.")
    if task is not None and task not in finished:
        raise InputError(f"{run} has the encoders of tasks {finished}, and not of task {task}.")
    notes, params = _load(workdir.encoder_path(task or finished[-1]))
    return to_settings({"model": notes["model"]}).model, params


def load_state(workdir: Workdir, shardings: Callable[[Any], Any]) -> dict[str, Any] | None:
    """The latest whole state, laid out by `shardings` whatever devices saved it."""
    saved = saved_states(workdir)
    return _load(saved[-1], shardings)[1] if saved else None


def saved_states(workdir: Workdir) -> list[Path]:
    """Oldest first. A half-written save has another name, and is not among them."""
    matches = ((_STATE_NAME.fullmatch(path.name), path) for path in workdir.path.glob("state/*"))
    positions = {tuple(map(int, match.groups())): path for match, path in matches if match}
    return [positions[position] for position in sorted(positions)]


def write_failure(path: Path, error: Exception) -> RunError:
    code = re.search(r"(?:os_error_code='|Errno )(\d+)", str(error.__cause__ or error))
    # TensorStore's own text is very long.
    text = os.strerror(int(code[1])) if code else _storage_reason(error)
    return RunError(
        f"Could not write to {path}: {text}\nWhat was saved before is intact. "
        "Free some space or mend the disk, then run the same command again."
    )


class Saver:
    """Writes in the background, one save at a time. Every host makes the same calls."""

    def __init__(self, workdir: Workdir) -> None:
        self.workdir = workdir
        self.pool = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None
        _silence_echoes()
        self._tidy()

    def save_state(self, state: dict[str, Any], task: int, stage: int, step: int) -> None:
        """Earlier states go only once this one is whole."""
        path = self.workdir.states_path / f"task-{task + 1}-stage-{stage + 1}-step-{step}"
        self._start(path, state, {})

    def save_encoder(self, params: Params, model: Model, task: int) -> None:
        self._start(self.workdir.encoder_path(task), params, {"model": asdict(model)})

    def check(self) -> None:
        """Raises if the last save has failed."""
        if self.pending and self.pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self.pending = self.pending, None
        if pending:
            pending.result()

    def _start(self, path: Path, tree: Any, notes: dict[str, Any]) -> None:
        def guarded(action: Callable[[], Any]) -> Any:
            try:
                return action()
            except Exception as error:  # TensorStore reports a full disk as a ValueError.
                self._tidy()
                raise write_failure(path, error) from error

        def finish() -> None:
            response.result()
            if is_leader():
                _flush(path)
            self._tidy()

        self.wait()
        context = ocp.Context()
        context.array.saving.use_compression = False  # Weights hardly compress, and it takes long.
        notes = {"format_version": CHECKPOINT_VERSION, **notes}
        with context:
            response = guarded(lambda: ocp.save_async(path.resolve(), tree, custom_metadata=notes))
        self.pending = self.pool.submit(guarded, finish)

    def _tidy(self) -> None:
        """Removes every state but the latest, and what a killed or failed save has left."""
        if not is_leader():
            return
        workdir = self.workdir
        stale = [
            path
            for part in ("state", "encoders")
            for path in workdir.path.glob(f"{part}/*{_UNFINISHED}")
        ]
        for path in stale + saved_states(workdir)[:-1]:
            shutil.rmtree(path, ignore_errors=True)


@cache
def _silence_echoes() -> None:
    """A failed save reaches `Saver` once, but each write in flight also prints a traceback."""
    logging.getLogger("absl").addFilter(lambda line: "_SignalingThread.run()" not in str(line.msg))
    report = sys.unraisablehook

    def unless_echo(unraisable: Any) -> None:
        # TensorStore's threads call back into the event loop that Orbax has closed.
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = unless_echo


def _flush(checkpoint: Path) -> None:
    """Orbax leaves its metadata in the page cache, where a power cut would lose it."""
    for path in filter(Path.is_file, checkpoint.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _load(path: Path, shardings: Callable[[Any], Any] | None = None) -> tuple[dict[str, Any], Any]:
    """Shapes come from the checkpoint. With no `shardings` the leaves are NumPy arrays."""
    try:
        stored = ocp.metadata(path.resolve())
        notes: Any = stored.custom_metadata
        if notes["format_version"] > CHECKPOINT_VERSION:
            raise InputError(
                f"{path} has format version {notes['format_version']}, and this cmlreid reads "
                f"up to {CHECKPOINT_VERSION}. Upgrade cmlreid-jax."
            )
        if shardings is None:
            target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), stored.metadata)
        else:
            target = jax.tree.map(
                lambda leaf, layout: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=layout),
                stored.metadata,
                shardings(stored.metadata),
            )
        return notes, ocp.load(path.resolve(), target)
    except InputError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged folder.
        raise InputError(
            f"The checkpoint {path} cannot be read: {_storage_reason(error)}\nCopy it again, whole."
        ) from error


def _storage_reason(error: Exception) -> str:
    return first_line(error.__cause__ or error).partition(" [source locations")[0]
