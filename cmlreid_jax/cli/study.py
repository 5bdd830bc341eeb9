"""`cmlreid study make` and `cmlreid study tally`."""

import argparse
import json
import sys
from pathlib import Path

from cmlreid_jax.cli.folder_arguments import add_folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")

    summary = "write a blind page of the runs' top-5 lists, and its key"
    make = steps.add_parser("make", help=summary, description=summary, allow_abbrev=False)
    make.set_defaults(step=_make)
    make.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="work directories, or 'clip' for the untrained encoder",
    )
    add_folders(make, "--data", "the sites to draw queries from", required=True)
    make.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new folder")
    make.add_argument(
        "--queries",
        type=int,
        default=20,
        metavar="N",
        help="queries from the SC sites, and as many from the CC sites (default: %(default)s)",
    )
    make.add_argument(
        "--seed", type=int, default=0, help="picks the queries (default: %(default)s)"
    )

    summary = "turn the participants' answer files into Table 8"
    tally = steps.add_parser("tally", help=summary, description=summary, allow_abbrev=False)
    tally.set_defaults(step=_tally)
    tally.add_argument("folder", type=Path, metavar="FOLDER", help="what `study make` wrote")
    tally.add_argument(
        "answers", type=Path, nargs="+", metavar="ANSWERS", help="answer files, or folders of them"
    )
    output = tally.add_mutually_exclusive_group()
    output.add_argument("--format", choices=("text", "markdown", "latex"), default="text")
    output.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(arguments: argparse.Namespace) -> None:
    arguments.step(arguments)


def _make(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.datasets.table import STATES
    from cmlreid_jax.experiments.study import make_study
    from cmlreid_jax.experiments.study_key import KEY_NAME
    from cmlreid_jax.reporting.study_page import PAGE_NAME

    out, wanted = arguments.out, arguments.queries
    key = make_study(arguments.runs, arguments.data, out, queries=wanted, seed=arguments.seed)
    for state in STATES:
        count = key.queries(state)
        shortfall = f" (the sites have no more that can be scored; {wanted} were asked for)"
        print(f"{state} queries: {count}{shortfall if count < wanted else ''}")
    print(f"Give each participant {out / PAGE_NAME}: {len(key.lists)} lists of people's photos.")
    print(f"Keep {out / KEY_NAME} from them: it holds the answers.")


def _tally(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.experiments.study_tally import tally
    from cmlreid_jax.reporting.formats import to_latex, to_markdown
    from cmlreid_jax.reporting.run_summary import aligned
    from cmlreid_jax.reporting.study_table import study_table

    result = tally(arguments.folder, arguments.answers)
    for entry in result["left_out"]:
        print(f"Left out {entry['file']}: {entry['reason']}.", file=sys.stderr)
    writers = {
        "text": lambda table: aligned(table, groups=True),
        "markdown": to_markdown,
        "latex": to_latex,
    }
    print(json.dumps(result) if arguments.json else writers[arguments.format](study_table(result)))
