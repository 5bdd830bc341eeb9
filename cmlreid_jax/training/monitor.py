"""What a stage's steps report: checked for divergence, shown on a bar, and logged."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from cmlreid_jax.errors import RunError
from cmlreid_jax.runtime.cluster import is_leader
from cmlreid_jax.training.step import Report

LOGGED_POINTS_PER_STAGE = 500


class Logs:
    """TensorBoard scalars, written by host 0. A full disk loses them, and a save reports it."""

    def __init__(self, writer: Any) -> None:
        self.writer = writer

    def write(self, section: str, values: Mapping[str, float], step: int) -> None:
        if not self.writer:
            return
        summary = Summary(
            value=[Summary.Value(tag=f"{section}/{n}", simple_value=v) for n, v in values.items()]
        )
        with suppress(OSError):
            self.writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
            self.writer.flush()


@contextmanager
def open_logs(folder: Path) -> Iterator[Logs]:
    if not is_leader():
        yield Logs(None)
        return
    folder.mkdir(exist_ok=True)
    # SummaryWriter's thread dies on a full disk, and the run then waits for it for ever.
    writer = EventsWriter(str(folder / "events"))
    try:
        yield Logs(writer)
    finally:
        with suppress(OSError):
            writer.close()


class Monitor:
    """Reads each report one dispatch late, so that the device always has work queued."""

    def __init__(
        self, label: str, section: str, steps: int, batch_size: int, bar: Any, logs: Logs
    ) -> None:
        self.label, self.section, self.bar, self.logs = label, section, bar, logs
        self.steps, self.batch_size = steps, batch_size
        self.unread: tuple[int, Report] | None = None

    def push(self, first_step: int, report: Report) -> int:
        """Takes a new report, and returns the signal of the one before."""
        jax.copy_to_host_async(report)
        signal = self.drain()
        self.unread = first_step, report
        return signal

    def drain(self) -> int:
        """Reads the report that is still unread. After this, the state is known to be finite."""
        if self.unread is None:
            return 0
        (first, report), self.unread = self.unread, None
        metrics, signal = jax.device_get(report)
        finite = np.isfinite(metrics["loss"]) & np.isfinite(metrics["gradient_norm"])
        if not finite.all():
            raise RunError(
                f"The loss or its gradient is not finite at step {first + finite.argmin() + 1} of "
                f"{self.label}. No checkpoint holds that step. Try a lower rate in a new --workdir."
            )
        done = first + len(finite)
        interval = max(self.steps // LOGGED_POINTS_PER_STAGE, 1)
        if done // interval > first // interval:
            latest = {name: float(values[-1]) for name, values in metrics.items()}
            self.logs.write(self.section, latest, done)
            self.bar.set_postfix(loss=f"{latest['loss']:.3f}", refresh=False)
        self.bar.update(len(finite) * self.batch_size)
        return int(signal)
