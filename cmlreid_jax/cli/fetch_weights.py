"""`cmlreid fetch-weights`."""

import argparse
from pathlib import Path

from cmlreid_jax.clip.hub import DEFAULT_WEIGHTS, copy_weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="where the weights and the tokenizer go")
    parser.add_argument("--source", default=DEFAULT_WEIGHTS, help="default: %(default)s")


def run(arguments: argparse.Namespace) -> None:
    copy_weights(arguments.source, arguments.folder)
    print(f"Train with --config.model.weights={arguments.folder.resolve()}")
