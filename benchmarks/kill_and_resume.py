"""Kills runs of every method with SIGKILL, resumes them, and compares them with unbroken ones.

python benchmarks/kill_and_resume.py [--kills 100] [--seed 0] [--methods sft ...]

The final state, every task's encoder and all results must be equal bit for bit. It runs on one
CPU device, with the tiny model and drawn people. The exit status is 1 if anything differs.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import tests.conftest  # noqa: F401  The tests' compiler flags and compilation cache.
from cmlreid_jax.datasets.drawn import draw_sites
from cmlreid_jax.methods.registry import METHODS
from tests.cluster.jobs import SAVE
from tests.cluster.killing import AIMS, Ordeal

KILLS_PER_RUN = 5
PLACES = [aim for aim in AIMS if aim != SAVE]
COLUMNS = ["kills", *PLACES, "elsewhere", "while saving", "half-written", "runs", "equal"]


def tally(ordeal: Ordeal, kills: int, chance: random.Random) -> list[int]:
    """A number for each of COLUMNS."""
    aims, landings, equal = itertools.cycle(ordeal.kinds), [], []
    while (wanted := min(kills - len(landings), KILLS_PER_RUN)) > 0:
        landed, differences = ordeal.killed_run(list(itertools.islice(aims, wanted)), chance)
        if differences:
            print(f"{ordeal.method} differs in {differences} after {landed}", file=sys.stderr)
        landings += landed
        equal.append(not differences)
    places = [landing.moment.kind for landing in landings]
    return [
        len(landings),
        *map(places.count, PLACES),
        sum(place not in PLACES for place in places),
        sum(landing.saving for landing in landings),
        sum(landing.half_written for landing in landings),
        len(equal),
        sum(equal),
    ]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    chance, rows = random.Random(arguments.seed), []
    print_row("method", *COLUMNS)
    print_row("---", *["---:"] * len(COLUMNS))
    with tempfile.TemporaryDirectory() as scratch:
        sites = draw_sites(Path(scratch, "sites"), train_people=8, test_people=6)
        for number, method in enumerate(arguments.methods):
            (folder := Path(scratch, method)).mkdir()
            share = len(range(number, arguments.kills, len(arguments.methods)))
            rows.append(tally(Ordeal(folder, sites, method), share, chance))
            print_row(method, *rows[-1])
    *_, runs, equal = totals = [sum(column) for column in zip(*rows, strict=True)]
    print_row("all", *totals)
    return int(equal != runs)


if __name__ == "__main__":
    sys.exit(main())
