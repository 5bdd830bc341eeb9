"""Times one query against an index beside faiss-cpu's exact index, and measures its memory.

python benchmarks/search.py [--photos N] [--width N] [--k N] [--queries N]

The vectors are random, so embedding the query is not timed. Needs Linux and the extra
[benchmarks], and at the default size 3 GB of temporary disk and 7 GB of memory. Prints one JSON
object.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import faiss
import numpy as np

from cmlreid_jax.evaluation.similarity import unit_rows
from cmlreid_jax.serving.index import PHOTOS_PER_STEP, Index
from cmlreid_jax.serving.source import Source
from cmlreid_jax.serving.store import Contents, Store, photo_records

SOURCE = Source("synthetic", None, "synthetic")
# A new process opens the index and searches once. VmHWM counts the mapped files too.
FIRST_SEARCH = """
import sys, time, numpy
from cmlreid_jax.serving.index import Index

def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)

before, start = peak(), time.perf_counter()
Index(sys.argv[1]).search_embeddings(numpy.ones((1, int(sys.argv[2]))), sys.argv[3])
print(time.perf_counter() - start, 1024 * (peak() - before))
"""


def append(folder: Path, vectors: np.ndarray, first: int) -> None:
    """In the steps that `cmlreid index add` takes, so that the parts have their real sizes."""
    store = Store(folder)
    with store.writing():
        contents = store.read() if store.exists() else Contents(SOURCE, vectors.shape[1])
        for start in range(0, len(vectors), PHOTOS_PER_STEP):
            step = vectors[start : start + PHOTOS_PER_STEP]
            paths = [b"/gallery/%09d.jpg" % (first + start + row) for row in range(len(step))]
            photos = photo_records(paths, [b"0"] * len(step))
            contents = replace(contents, parts=store.appended(contents.parts, photos, step))
            store.commit(contents)


def first_search(folder: Path, photos: int, width: int) -> dict[str, float]:
    command = [sys.executable, "-c", FIRST_SEARCH, str(folder), str(width), SOURCE.fingerprint]
    seconds, grown = map(float, subprocess.check_output(command, text=True).split())
    return {
        "photos": photos,
        "seconds": seconds,
        "gb": grown / 1e9,
        "bytes_a_photo": grown / photos,
    }


def timed(
    search: Callable[[np.ndarray], list[int]], queries: np.ndarray
) -> tuple[float, list[Any]]:
    """The median time of one query after a warm-up, and every query's rows."""
    search(queries[:1])
    seconds, rows = [], []
    for query in queries:
        start = time.perf_counter()
        rows.append(search(query[None]))
        seconds.append(time.perf_counter() - start)
    return median(seconds), rows


def measure(
    photos: int = 1_000_000, width: int = 512, k: int = 10, queries: int = 20
) -> dict[str, Any]:
    """Times are in seconds. Memory is measured at a quarter, a half and all of `photos`."""
    random = np.random.default_rng(0)

    def draw(count: int) -> np.ndarray:
        return unit_rows(random.standard_normal((count, width), np.float32), "synthetic")

    reference, memory, asked = faiss.IndexFlatIP(width), [], draw(queries)
    with tempfile.TemporaryDirectory() as folder:
        for size in (photos // 4, photos // 2, photos):
            vectors = draw(size - reference.ntotal)
            append(Path(folder), vectors, reference.ntotal)
            reference.add(vectors)
            memory.append(first_search(Path(folder), size, width))
        index = Index(folder)

        def ours(query: np.ndarray) -> list[int]:
            (matches,) = index.search_embeddings(query, SOURCE.fingerprint, k)
            return [int(Path(match.path).stem) for match in matches]

        seconds, found = timed(ours, asked)
    faiss_seconds, expected = timed(lambda query: reference.search(query, k)[1][0].tolist(), asked)
    return {
        "size": {"photos": photos, "width": width, "k": k, "queries": queries},
        "query_seconds": seconds,
        "faiss_seconds": faiss_seconds,
        "query_over_faiss": seconds / faiss_seconds,
        "same_matches": found == expected,
        "first_search_in_a_new_process": memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    for name in ("photos", "width", "k", "queries"):
        parser.add_argument(f"--{name}", type=int)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))


if __name__ == "__main__":
    main()
