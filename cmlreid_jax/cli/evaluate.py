"""`cmlreid evaluate`."""

import argparse
import json

from cmlreid_jax.cli.folder_arguments import add_folders
from cmlreid_jax.cli.run_arguments import add_run_arguments
from cmlreid_jax.cli.score_table import format_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_folders(
        parser, "--data", "data sets to score; only their test photos are read", required=True
    )
    parser.add_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking")
    parser.add_argument(
        "--false-match-rate",
        type=float,
        default=0.001,
        metavar="R",
        help="report the similarity that this fraction of different-person pairs reaches "
        "(default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.runtime.cluster import is_leader
    from cmlreid_jax.serving.jobs import evaluate

    scores = evaluate(
        arguments.run,
        arguments.task,
        arguments.precision,
        arguments.data,
        rerank=arguments.rerank,
        false_match_rate=arguments.false_match_rate,
    )
    if is_leader():
        print(json.dumps(scores) if arguments.json else format_scores(scores))
