"""What every side is asked to do, and how a call is timed. No JAX and no PyTorch."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cmlreid_jax.config.load import load_settings
from cmlreid_jax.config.settings import Settings

# A part is a generator. It compiles and warms up, yields {}, and then yields what it measures.
Part = Iterator[dict[str, Any]]

DISTINCT_BATCHES = 4  # Steps take turns on these, so that no cache holds their input.
SHORTEST_ROUND = 0.3  # seconds


class SiteShape(NamedTuple):
    people: int
    train: int
    query: int
    gallery: int


MARKET = SiteShape(751, 12_936, 3_368, 15_913)
SMALL = SiteShape(32, 256, 32, 128)


@dataclass(frozen=True)
class Workload:
    scratch: str
    tiny: bool
    precision: str
    compile_mode: str | None
    profile: str | None
    gpu: bool = False

    def config(self) -> list[str]:
        """A shipped config's name, then its overrides."""
        name = "tiny:method=cmlreid" if self.tiny else "paper"
        return [name, "--config.model.weights=random", f"--config.model.precision={self.precision}"]

    def settings(self, small_batch: bool = False) -> Settings:
        name, *overrides = self.config()
        return load_settings(name, overrides + ["--config.batch.people=4"] * small_batch)

    def encoder_settings(self) -> Settings:
        return self.settings(small_batch=not self.gpu)

    @property
    def site(self) -> Path:
        return Path(self.scratch) / "site"

    @property
    def site_shape(self) -> SiteShape:
        return MARKET if self.gpu and not self.tiny else SMALL

    @property
    def embedding_batch(self) -> int:
        """The largest that this project picks for itself."""
        return 256 if self.gpu else 32

    def photos(self) -> list[Path]:
        """The files to embed: whole batches, so that no side pads or compiles twice."""
        paths, batch = sorted(self.site.glob("train/*.jpg")), self.embedding_batch
        return paths[: len(paths) // batch * batch if self.gpu else batch]

    @property
    def matrix_side(self) -> int:
        return 256 if self.tiny else 8192 if self.gpu else 2048


class Timed(NamedTuple):
    """`call` does `units` steps or photos. `wait` takes its result and waits for the device."""

    call: Callable[[], Any]
    wait: Callable[[Any], Any] = lambda result: None
    units: int = 1

    def run(self, calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            result = self.call()
        self.wait(result)
        return time.perf_counter() - started

    def part(self, work: Workload, **facts: Any) -> Part:
        """Seconds for each unit: the median of some rounds, which wait only at their ends."""
        for _ in range(3 if work.gpu else 1):  # CUDA graphs are recorded on the second call.
            if self.run(1) > 1 and self.units > 1000:  # A pass over many files is many calls.
                break
        yield {}
        calls, shortest = 1, SHORTEST_ROUND / (10 if work.tiny else 1)
        while (seconds := self.run(calls)) < shortest:
            calls = math.ceil(calls * 1.5 * shortest / seconds)
        rounds = [seconds, *(self.run(calls) for _ in range(4 if work.gpu and seconds < 1 else 2))]
        each = [seconds / calls / self.units for seconds in rounds]
        yield {"seconds": statistics.median(each), "rounds": each, **facts}


def require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise ArithmeticError(f"The loss is {loss}, so this step's time means nothing.")
