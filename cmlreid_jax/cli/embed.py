"""`cmlreid embed`."""

import argparse
from pathlib import Path

from cmlreid_jax.cli.run_arguments import add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="photos, at any depth")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="X.npz",
        help="gets paths (relative to FOLDER) and embeddings (unit length, float32)",
    )


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.runtime.cluster import is_leader
    from cmlreid_jax.serving.jobs import embed_folder

    count = embed_folder(
        arguments.run, arguments.task, arguments.precision, arguments.folder, arguments.out
    )
    if is_leader():
        print(f"Wrote {arguments.out}. Photos: {count:,}.")
