"""Times this project and a PyTorch baseline on the same device, batch and precision.

Weights are random and photos are made up, so it needs no network and no data. Each part of each
side has its own process. On a GPU they all compile at once, and are then timed one at a time.
ours.py and baseline.py say exactly what each side does.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.made_up import write_site
from benchmarks.table import SIDES, Parts, compare, describe
from benchmarks.worker import Worker
from benchmarks.workload import Workload
from cmlreid_jax.files import write_document

RESULTS_VERSION = 1
# Each part's function on our side, and on the baseline's.
PARTS = {
    "check": ("check:check", None),
    "ceiling": ("ours:ceiling", "baseline:ceiling"),
    "encoder-step": ("ours:encoder_step", "baseline:encoder_step"),
    "prompt-step": ("ours:prompt_step", "baseline:prompt_step"),
    "embedding": ("ours:embedding", "baseline:embedding"),
    "one-image": ("ours:one_image", "baseline:one_image"),
    "task": ("processes:task", "baseline:task"),
    "scoring": ("ours:scoring", None),
    "commands": ("processes:commands", None),
}
Job = tuple[str, str]  # a part and a side


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:-1], help="default: not commands")
    add("--sides", nargs="+", choices=SIDES, help="default: all, but on a CPU not compiled")
    add("--out", type=Path, help="a JSON file, written again after each measurement")
    add("--tiny", action="store_true", help="the tiny model on both sides, to try the benchmark")
    add("--profile", type=Path, metavar="DIR", help="trace our two steps, and list their kernels")
    add("--precision", choices=("auto", "bfloat16", "float32"), default="auto")
    add("--compile-mode", help="torch.compile's; default: reduce-overhead on a GPU")
    add("--in-turn", action="store_true", help="on a GPU too, compile one part at a time")
    add("--limit", type=float, default=270, help="seconds for a part to compile, or a measurement")
    return parser.parse_args(argv)


class Session:
    """Runs jobs, and keeps whatever they measure, whichever of them fail."""

    def __init__(self, arguments: argparse.Namespace, scratch: str) -> None:
        self.arguments, self.started = arguments, time.monotonic()
        self.parts: Parts = {}
        profile = arguments.profile and str(arguments.profile.resolve())
        work = Workload(scratch, arguments.tiny, arguments.precision, None, profile)
        with closing(Worker("ours:hardware", work)) as worker:
            self.hardware = worker.prepared(arguments.limit)
        if "error" in self.hardware:
            sys.exit(self.hardware["error"])
        gpu = self.hardware["backend"] == "gpu"
        self.work = replace(work, gpu=gpu, precision=self.hardware["precision"])

    def jobs(self) -> dict[Job, str]:
        work, wanted = self.work, set(self.arguments.parts)
        sides = self.arguments.sides or SIDES[: 3 if work.gpu else 2]
        if "task" in wanted and (work.gpu or work.tiny):
            wanted |= {"prompt-step", "embedding"}  # The projection needs their rates.
        elif "task" in wanted:
            wanted = wanted - {"task"} | {"prompt-step", "encoder-step"}
        if wanted & {"encoder-step", "prompt-step", "embedding", "one-image"}:
            wanted.add("ceiling")
        return {
            (part, side): target
            for part, targets in PARTS.items()
            for side in SIDES
            if part in wanted and side in sides and (part, side) != ("ceiling", "compiled")
            if (target := targets[side != "ours"])
        }

    def run(self, jobs: dict[Job, str]) -> None:
        """Prepares all of `jobs` at once. No timing starts until the last of them is idle."""
        limit = self.arguments.limit
        with ExitStack() as stack:
            workers = {
                job: stack.enter_context(closing(Worker(target, self._workload(side=job[1]))))
                for job, target in jobs.items()
            }
            for job, worker in list(workers.items()):
                if not self._record(job, worker.prepared(limit)):
                    workers.pop(job).close()
            for job, worker in workers.items():
                for result in worker.results(limit):
                    self._record(job, result)
                worker.close()

    def failures(self) -> list[str]:
        return [
            f"FAILED: {part}, {side}: {found['error'].strip().splitlines()[-1][:200]}"
            for part, sides in self.parts.items()
            for side, found in sides.items()
            if "error" in found
        ]

    def _workload(self, side: str) -> Workload:
        mode = self.arguments.compile_mode or ("reduce-overhead" if self.work.gpu else "default")
        return replace(self.work, compile_mode=mode if side == "compiled" else None)

    def _record(self, job: Job, result: dict[str, Any]) -> bool:
        part, side = job
        self.parts.setdefault(part, {}).setdefault(side, {}).update(result)
        elapsed = time.monotonic() - self.started
        shown = (f"{k} {v:.4g}" if isinstance(v, float) else k for k, v in result.items())
        said = result.get("error") or ", ".join(shown)
        print(f"[{elapsed:3.0f} s] {part}, {side}: {said}", file=sys.stderr, flush=True)
        if self.arguments.out:
            document = {
                "hardware": {**self.hardware, "cores": os.cpu_count()},
                "versions": _versions(),
                "tiny": self.work.tiny,
                "compile_mode": self._workload("compiled").compile_mode,
                "elapsed_seconds": elapsed,
                "parts": self.parts,
                "table": [row._asdict() for row in compare(self.parts, self.work)],
            }
            write_document(self.arguments.out, document, RESULTS_VERSION)
        return "error" not in result


def _versions() -> dict[str, str]:
    """Of those that are installed: our side alone needs no PyTorch."""
    names = ("jax", "torch", "transformers")
    found = (package for name in names for package in islice(metadata.distributions(name=name), 1))
    return {package.name: package.version for package in found}


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        session = Session(arguments, scratch)
        work, jobs = session.work, session.jobs()
        if any(part in ("embedding", "one-image", "task") for part, _ in jobs):
            write_site(work.site, work.site_shape)
        try:
            if work.gpu and not arguments.in_turn:
                session.run(jobs)
            else:
                for job, target in jobs.items():
                    session.run({job: target})
        finally:
            versions = ", ".join(f"{name} {version}" for name, version in _versions().items())
            model = work.settings().model.architecture
            print(*describe(session.parts, work), sep="\n")
            print(f"\n{model} in {work.precision} on {session.hardware['device']}; {versions}")
            print(*session.failures(), sep="\n", flush=True)
    return 1 if session.failures() else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A job's time limit gets a table.
    sys.exit(main())
