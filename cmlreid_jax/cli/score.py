"""`cmlreid score`: anyone's features become mAP and CMC."""

import argparse
import json
from pathlib import Path

from cmlreid_jax.datasets.table import SETTINGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "features",
        type=Path,
        metavar="FEATURES.npz",
        help="holds query_features, query_people, query_cameras and optionally query_outfits, "
        "and the same four for gallery_",
    )
    parser.add_argument(
        "--setting",
        choices=SETTINGS,
        default="standard",
        help="which photos of a query's person count as matches (default: %(default)s)",
    )
    parser.add_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.cli.score_table import format_scores
    from cmlreid_jax.evaluation.features import score_file

    scores = score_file(arguments.features, arguments.setting, rerank=arguments.rerank)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(format_scores({arguments.features.name: {**scores, "setting": arguments.setting}}))
