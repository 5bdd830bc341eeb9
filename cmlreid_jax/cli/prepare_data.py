"""`cmlreid prepare-data`: packs a data set as TFDS ArrayRecord files."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DIR", help="a data set's folder")
    parser.add_argument(
        "--out", type=Path, required=True, help="a new folder, which --data takes in DIR's place"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.datasets.checks import require_usable, rows_to_open
    from cmlreid_jax.datasets.load import load_dataset
    from cmlreid_jax.datasets.prepared import require_free, write_prepared
    from cmlreid_jax.datasets.summary import describe

    require_free(arguments.out)
    dataset = load_dataset(arguments.data, all_splits=True)
    require_usable(dataset, rows_to_open(dataset, "all"))
    write_prepared(dataset, arguments.out)
    if arguments.json:
        print(json.dumps({**describe(dataset), "out": str(arguments.out)}, indent=2))
    else:
        print(f"Packed {len(dataset.paths):,} photos of {dataset.name} into {arguments.out}.")
