"""Whole `cmlreid` processes, watched from outside."""

import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorboardX.proto.event_pb2 import Event

from benchmarks.made_up import write_site
from benchmarks.workload import MARKET, SMALL, Part, Workload

# Market-1501 takes 24,255 and 12,128. Both prompt counts go 21 steps to a dispatch.
PROMPT_STEPS, ENCODER_STEPS = 2100, 600
PROGRESS_BAR = re.compile(r"site: (features|CASP|AKFP|scoring): ")


class Finished(NamedTuple):
    seconds: float
    messages: list[tuple[float, str]]  # standard error, with the time at which each piece came


def run_command(arguments: Sequence[Any], status: int = 0) -> Finished:
    command = [sys.executable, "-m", "cmlreid_jax", *map(str, arguments)]
    started, messages = time.perf_counter(), []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        while piece := os.read(process.stderr.fileno(), 2**16):
            messages.append((time.perf_counter() - started, piece.decode(errors="replace")))
    if process.returncode != status:
        said = "".join(text for _, text in messages)[-3000:]
        raise RuntimeError(f"{' '.join(command[2:])} ended with {process.returncode}:\n{said}")
    return Finished(time.perf_counter() - started, messages)


def task(work: Workload) -> Part:
    """`cmlreid train` on one site with nothing compiled, for a part of the paper's steps."""
    yield {}
    run, shape = Path(work.scratch) / "task", work.site_shape
    shorter = 10 if work.tiny else 1
    steps = {"CASP": PROMPT_STEPS // shorter, "AKFP": ENCODER_STEPS // shorter}
    limits = [
        f"--config.{section}.schedule.{limit}_steps={steps[stage]}"
        for section, stage in (("casp", "CASP"), ("encoder", "AKFP"))
        for limit in ("min", "max")
    ]
    finished = run_command(
        ["train", "--data", work.site, "--workdir", run, "--config", *work.config(), *limits]
    )
    phases = _phases(finished)
    yield {"process_seconds": finished.seconds, "phases": phases}

    each = {stage: _seconds_per_step(run, stage) for stage in steps}
    stepping = {stage: steps[stage] * each[stage] for stage in steps}
    batch = work.settings().batch.size
    yield {
        "prompt_images_per_second": batch / each["CASP"],
        "encoder_images_per_second": batch / each["AKFP"],
        "steps": steps,
        "stepping_seconds": stepping,
        "compiling_seconds": {stage: phases[stage] - stepping[stage] for stage in steps},
        "embedded_photos": shape.train + shape.query + shape.gallery,
    }


def commands(work: Workload) -> Part:
    """Each command once, with the `tiny` config, so that what is timed is all but the model."""
    yield {}
    folder = Path(tempfile.mkdtemp(dir=work.scratch))
    mistyped = ["train", "--config", "paper", "--workdir", folder, "--config.sed=1"]
    yield {"--help": run_command(["--help"]).seconds}
    yield {"config error": run_command(mistyped, status=2).seconds}
    failures = []
    for shape in (SMALL,) if work.tiny else (SMALL, MARKET):
        size = f"{shape.train + shape.query + shape.gallery:,} photos"
        base = Path(tempfile.mkdtemp(dir=folder))
        write_site(base / "site", shape)
        for command, *arguments in _commands(base):
            try:
                yield {f"{command}, {size}": run_command([command, *arguments]).seconds}
            except RuntimeError as error:
                failures.append(str(error))
    if failures:
        raise RuntimeError("\n".join(failures))


def _commands(base: Path) -> list[list[Any]]:
    site, run, index = base / "site", base / "run", base / "index"
    return [
        ["check-data", site],
        ["train", "--config", "tiny:method=cmlreid", "--data", site, "--workdir", run],
        ["evaluate", run, "--data", site],
        ["embed", run, site, "--out", base / "embeddings.npz"],
        ["index", "add", index, site / "gallery", "--run", run],
        ["search", index, min(site.glob("query/*"))],
        ["export", run, "--format", "onnx", "--out", base / "encoder.onnx"],
        ["report", run, "--out", base / "report"],
    ]


def _phases(finished: Finished) -> dict[str, float]:
    """The process's time, cut where each progress bar first and last shows."""
    bars: list[tuple[str, float, float]] = []
    for moment, text in finished.messages:
        for name in PROGRESS_BAR.findall(text):
            first = bars.pop()[1] if bars and bars[-1][0] == name else moment
            bars.append((name, first, moment))
    phases: dict[str, float] = defaultdict(float)
    previous, ended = None, 0.0
    for name, first, last in bars:
        gap = "checkpoints" if name == "scoring" else "between stages"
        phases[gap if previous else "start-up, checks, weights"] += first - ended
        phases[{"scoring": "test features"}.get(name, name)] += last - first
        previous, ended = name, last
    return {**phases, "ranking, report, exit": finished.seconds - ended}


def _seconds_per_step(run: Path, stage: str) -> float:
    """From the run's TensorBoard log, leaving out the first tenth of the stage."""
    points = [
        (event.step, event.wall_time)
        for event in _events(next(run.glob("logs/events.*")).read_bytes())
        for value in event.summary.value
        if value.tag.endswith(f"{stage}/loss")
    ]
    (first, started), (last, ended) = points[len(points) // 10], points[-1]
    return (ended - started) / (last - first)


def _events(records: bytes) -> Iterator[Any]:
    """A record is its length (8 bytes), a checksum (4), an event, and a checksum (4)."""
    offset = 0
    while offset < len(records):
        (length,) = struct.unpack_from("<Q", records, offset)
        yield Event.FromString(records[offset + 12 : offset + 12 + length])
        offset += 16 + length
