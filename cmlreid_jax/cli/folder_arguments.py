"""The options that take several data folders."""

import argparse
from pathlib import Path


def add_folders(
    parser: argparse.ArgumentParser, flag: str, meaning: str, required: bool = False
) -> None:
    parser.add_argument(
        flag,
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        required=required,
        metavar="DIR",
        help=meaning,
    )
