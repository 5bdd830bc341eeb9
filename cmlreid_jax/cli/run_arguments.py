"""The arguments that choose an encoder: RUN, --task and --precision."""

import argparse
from typing import get_args

from cmlreid_jax.config.settings import Precision

_RUN_HELP = "a work directory, or 'clip' for the untrained encoder"


def add_run_arguments(parser: argparse.ArgumentParser, *, precision: bool = True) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    _add_task(parser)
    if precision:
        _add_precision(parser)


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
