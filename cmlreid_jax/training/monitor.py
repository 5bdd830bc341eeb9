"""What a stage's steps report: checked for divergence, shown on a bar, and logged."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cmlreid_jax.errors import RunError
from cmlreid_jax.runtime.cluster import is_leader
from cmlreid_jax.training.step import Report

LOGGED_POINTS_PER_STAGE = 500


class Logs:
    """TensorBoard scalars, written by host 0."""

    def __init__(self, writer: Any) -> None:
        self.writer = writer

    def write(self, section: str, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items() if self.writer else ():
            self.writer.add_scalar(f"{section}/{name}", value, step)


@contextmanager
def open_logs(folder: Path) -> Iterator[Logs]:
    if not is_leader():
        yield Logs(None)
        return
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder), flush_secs=30) as writer:
        yield Logs(writer)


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
