"""Where a step's device time goes, from a JAX profiler trace."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

# The first pattern that a kernel's name fits gives its kind.
KINDS = {
    "attention": r"sdpa|fmha|flash",
    "matrix product": r"gemm|nvjet|cutlass|xmma|cublas|dot|matmul",
    "product or reduction, on a CPU": r"ynn",
    "copy, transpose, cast": r"memcpy|memset|copy|transpose|convert|concatenate|slice|pad",
    "reduction": r"reduce|softmax",
    "element-wise and other": r"",
}


def trace_kernels(run: Callable[[], Any], steps: int, folder: Path) -> dict[str, Any]:
    """Traces `run` into `folder`. Each table is {name: (milliseconds, launches)} for one step."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        run()
    newest = max(folder.glob("plugins/profile/*/*.xplane.pb"))
    kernels = list(_kernels(jax.profiler.ProfileData.from_file(str(newest))))

    def totals(key: Callable[[str], str]) -> dict[str, tuple[float, float]]:
        time: Counter[str] = Counter()
        launches = Counter(key(name) for name, _ in kernels)
        for name, nanoseconds in kernels:
            time[key(name)] += nanoseconds
        return {name: (ns / 1e6 / steps, launches[name] / steps) for name, ns in time.most_common()}

    return {"kinds": totals(_kind), "kernels": totals(str)}


def _kind(name: str) -> str:
    return next(kind for kind, pattern in KINDS.items() if re.search(pattern, name, re.IGNORECASE))


def _kernels(profile: Any) -> Iterator[tuple[str, int]]:
    """A GPU's streams hold its kernels. A CPU's are the host events that name an HLO operation."""
    on_gpu = jax.default_backend() == "gpu"
    for plane in profile.planes:
        for line in plane.lines:
            if on_gpu and not (plane.name.startswith("/device") and "Stream" in line.name):
                continue
            for event in line.events:
                contains_others = event.name.startswith(("while", "call", "conditional"))
                if on_gpu or ("hlo_op" in dict(event.stats) and not contains_others):
                    yield event.name, int(event.duration_ns)
