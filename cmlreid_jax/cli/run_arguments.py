"""The arguments that choose an encoder: RUN, --task and --precision."""

import argparse
from typing import TYPE_CHECKING, get_args

from cmlreid_jax.config.settings import Precision

if TYPE_CHECKING:
    from cmlreid_jax.serving.encoder import Encoder
    from cmlreid_jax.serving.index import Index

_RUN_HELP = "a work directory, or 'clip' for the untrained encoder"


def add_run_arguments(parser: argparse.ArgumentParser, *, precision: bool = True) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    _add_task(parser)
    if precision:
        _add_precision(parser)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """For commands on an index, which remembers the encoder that built it."""
    parser.add_argument("--run", metavar="RUN", help=f"{_RUN_HELP} (default: the index's own)")
    _add_task(parser)
    _add_precision(parser)


def encoder_of_index(index: "Index", arguments: argparse.Namespace) -> "Encoder":
    from cmlreid_jax.runtime.hardware import configure_jax

    configure_jax()
    return index.load_encoder(arguments.run, arguments.task, arguments.precision)


def _add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--task", type=int, metavar="N", help="RUN's encoder after task N (default: its latest)"
    )


def _add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=get_args(Precision),
        help="auto is bfloat16 where the hardware has it (default: the run's own)",
    )
