"""Times `cmlreid score` beside the bare float32 product and a sort-and-loop baseline.

python benchmarks/scoring.py [--features good|random] [--people N] [--rerank]

The default size is MSMT17's, and the features are synthetic. Prints one JSON object.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cmlreid_jax.datasets.table import Labels
from cmlreid_jax.evaluation.device import products
from cmlreid_jax.evaluation.ranking import score_features
from cmlreid_jax.evaluation.similarity import BLOCK_SIMILARITIES, unit_rows

CAMERAS = 15
# The length of a person's own direction beside noise of length 1. At MSMT17's size "good" ranks
# matches about as well as a trained model; "random" ranks them anywhere, which is the slowest case.
SIGNALS = {"good": 0.42, "random": 0.0}
# Linux starts a child's peak memory at its parent's, so a small process stands in between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Case(NamedTuple):
    query: np.ndarray
    gallery: np.ndarray
    query_labels: Labels
    gallery_labels: Labels


def make_case(queries: int, gallery: int, width: int, people: int, signal: float) -> Case:
    """Some people have many times the photos of others, as in real data sets."""
    random = np.random.default_rng(0)
    count, shares = queries + gallery, random.lognormal(0, 0.8, people)
    person = random.choice(people, count, p=shares / shares.sum()).astype(np.int32)
    labels = Labels(person, random.integers(0, CAMERAS, count, np.int32), np.zeros_like(person))
    features = random.standard_normal((count, width), np.float32)
    features += (signal * random.standard_normal((people, width), np.float32))[person]
    features = unit_rows(features, "synthetic")
    return Case(features[:queries], features[queries:], labels[:queries], labels[queries:])


def sort_and_loop(case: Case) -> float:
    """mAP as CLIP-ReID finds it: every distance, a full argsort, then a loop over the queries."""
    order = np.argsort(2 - 2 * case.query @ case.gallery.T, axis=1)
    hits = case.gallery_labels.people[order] == case.query_labels.people[:, None]
    precisions = []
    for ranked, hit, camera in zip(order, hits, case.query_labels.cameras, strict=True):
        kept = hit[~(hit & (case.gallery_labels.cameras[ranked] == camera))]
        if kept.any():
            precision = kept.cumsum() / np.arange(1, len(kept) + 1)
            precisions.append((precision * kept).sum() / kept.sum())
    return 100 * float(np.mean(precisions))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def time_process(case: Case, rerank: bool) -> dict[str, Any]:
    """The whole command in a new process: start-up, reading, compiling and scoring."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "features.npz"
        np.savez(
            path,
            query_features=case.query,
            query_people=case.query_labels.people,
            query_cameras=case.query_labels.cameras,
            gallery_features=case.gallery,
            gallery_people=case.gallery_labels.people,
            gallery_cameras=case.gallery_labels.cameras,
        )
        command = [sys.executable, "-m", "cmlreid_jax", "score", str(path), "--json"]
        scores, usage = subprocess.check_output(
            [sys.executable, "-c", LAUNCHER, *command, *(["--rerank"] if rerank else [])],
            # The caller may hold most of the GPU's memory already.
            env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            text=True,
        ).splitlines()
    seconds, peak = map(float, usage.split())
    peak_bytes = peak if sys.platform == "darwin" else peak * 1024
    return {"seconds": seconds, "peak_gb": peak_bytes / 1e9, "mAP": json.loads(scores)["mAP"]}


def time_products(case: Case) -> dict[str, float]:
    """Every similarity and nothing else. JAX's time includes transfers, but no compilation."""
    height = max(1, BLOCK_SIMILARITIES // len(case.gallery))
    buffer = np.ones((min(height, len(case.query)), len(case.gallery)), np.float32)

    def in_numpy() -> None:
        for start in range(0, len(case.query), height):
            part = case.query[start : start + height]
            np.matmul(part, case.gallery.T, out=buffer[: len(part)])

    def in_jax() -> None:
        for _, block in products(case.query, case.gallery, height):
            block.block_until_ready()

    in_jax()
    return {"numpy": timed(in_numpy)[0], "jax": timed(in_jax)[0]}


def measure(
    queries: int = 11_659,
    gallery: int = 82_161,
    width: int = 512,
    people: int = 3_060,
    features: str = "good",
    rerank: bool = False,
) -> dict[str, Any]:
    """Times are in seconds. The baseline's is scaled up from a tenth of the queries."""
    case = make_case(queries, gallery, width, people, SIGNALS[features])
    process = time_process(case, rerank=False)
    product = time_products(case)
    score_features(*case, "standard")
    warm, _ = timed(lambda: score_features(*case, "standard"))

    tenth = case._replace(query=case.query[::10], query_labels=case.query_labels[::10])
    seconds, expected = timed(lambda: sort_and_loop(tenth))
    baseline = seconds * queries / len(tenth.query)
    return {
        "device": jax.local_devices()[0].device_kind,
        "size": {"queries": queries, "gallery": gallery, "width": width, "people": people},
        "features": features,
        "process": process,
        "warm_seconds": warm,
        "product_seconds": product,
        "process_over_fastest_product": process["seconds"] / min(product.values()),
        "baseline_seconds": baseline,
        "baseline_over_process": baseline / process["seconds"],
        "mAP_gap_to_baseline": abs(score_features(*tenth, "standard")["mAP"] - expected),
        "reranked_process": time_process(case, rerank=True) if rerank else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    for name in ("queries", "gallery", "width", "people"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--features", choices=SIGNALS)
    parser.add_argument("--rerank", action="store_true", help="also time `score --rerank`")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))


if __name__ == "__main__":
    main()
