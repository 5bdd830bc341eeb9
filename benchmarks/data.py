"""Times `cmlreid check-data` on a made-up tree with MSMT17's layout and counts.

python -m benchmarks.data [--scale 0.01]

The photos are 256 JPEGs of 256 x 128, hard-linked many times, so the disk's own speed is not
measured. Prints one JSON object, and exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.made_up import draw
from benchmarks.scoring import LAUNCHER
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.datasets.catalogue import KNOWN_SETS
from cmlreid_jax.datasets.listing import SPLITS
from cmlreid_jax.datasets.load import load_dataset
from cmlreid_jax.pipeline.photos import TrainingPhotos

DISTINCT_PHOTOS = 256
TARGETS = {
    ("list", "seconds"): 5,
    ("check", "seconds"): 60,
    ("check, ten times the training photos", "peak_megabytes"): 500,
    ("full cache, ten times the training photos", "peak_megabytes"): 4500,
}


def write_originals(folder: Path) -> list[Path]:
    files = [folder / f"{number}.jpg" for number in range(DISTINCT_PHOTOS)]
    for number, file in enumerate(files):
        quarters = [np.asarray(draw(number, quarter)) for quarter in range(4)]
        whole = np.vstack([np.hstack(quarters[:2]), np.hstack(quarters[2:])])
        Image.fromarray(whole).save(file, quality=95)
    return files


def write_tree(top: Path, originals: list[Path], scale: float, train_times: int) -> None:
    for split, size in zip(SPLITS, KNOWN_SETS["msmt17"].sizes, strict=True):
        side, times = ("train", train_times) if split == "train" else ("test", 1)
        images, people = (max(2, round(count * scale * times)) for count in size)
        for person in range(people):
            (top / side / f"{person:04}").mkdir(parents=True, exist_ok=True)
        lines = []
        for index in range(images):
            shot, person = divmod(index, people)
            shot += 100 * SPLITS.index(split)
            name = f"{person:04}/{person:04}_{shot:03}_{shot % 15 + 1:02}_0303morning_0001_0.jpg"
            os.link(originals[index % len(originals)], top / side / name)
            lines.append(f"{name} {person}\n")
        (top / f"list_{split}.txt").write_text("".join(lines))


def measure(top: Path, *options: str) -> dict[str, Any]:
    """One whole process, start-up included."""
    command = [sys.executable, "-m", "cmlreid_jax", "check-data", str(top), "--json", *options]
    printed = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command], text=True)
    report, _, usage = printed.rstrip().rpartition("\n")
    found, (seconds, kilobytes) = json.loads(report), map(float, usage.split())
    return {
        "listed": sum(found[split]["images"] for split in SPLITS),
        "decoded": found["opened"],
        "seconds": round(seconds, 2),
        "peak_megabytes": round(kilobytes * 1024 / 1e6),
    }


def fill_cache(top: Path) -> None:
    """What `train` holds for a task: its table, and batches drawn until the cache is full."""
    settings = Settings()
    cache_bytes = int(settings.data.cache_gigabytes * 1e9)
    photos = TrainingPhotos([load_dataset(top)], settings.model.size, cache_bytes)
    rows = np.arange(min(len(photos), len(photos.cache) + 1000))
    for batch in np.array_split(rows, len(rows) // 32):
        photos.batch(batch)


def measure_cache(top: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.data", "--fill-cache", str(top)]
    printed = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command], text=True)
    return {"peak_megabytes": round(float(printed.split()[-1]) * 1024 / 1e6)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the size, for a try")
    parser.add_argument("--fill-cache", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fill_cache:
        fill_cache(arguments.fill_cache)
        return 0
    scale = arguments.scale
    with tempfile.TemporaryDirectory() as scratch:
        originals = write_originals(Path(scratch))
        plain, larger = Path(scratch, "plain"), Path(scratch, "larger")
        write_tree(plain, originals, scale, train_times=1)
        write_tree(larger, originals, scale, train_times=10)
        results: dict[str, Any] = {
            "cores": len(os.sched_getaffinity(0)),
            "bytes_a_photo": round(np.mean([file.stat().st_size for file in originals])),
            "list": measure(plain, "--open", "none"),
            "check": measure(plain),
            "check, ten times the training photos": measure(larger),
            "full cache, ten times the training photos": measure_cache(larger),
        }
    results["missed"] = [
        f"{case}: {figure} over {limit}"
        for (case, figure), limit in TARGETS.items()
        if results[case][figure] > limit
    ]
    print(json.dumps(results, indent=2))
    return bool(results["missed"])


if __name__ == "__main__":
    sys.exit(main())
