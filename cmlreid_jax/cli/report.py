"""`cmlreid report`."""

import argparse
import sys
from pathlib import Path

from cmlreid_jax.cli.folder_arguments import add_folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="a run, or a folder of runs"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")
    add_folders(
        parser,
        "--ranked-lists",
        "also picture ranked lists on these sites; that page holds people's photos",
    )


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.reporting.runs import find_runs
    from cmlreid_jax.reporting.setups import group_runs

    setups, out = group_runs(find_runs(arguments.runs)), arguments.out

    from cmlreid_jax.reporting import report

    report.check_destination(out)
    ranked = []
    if arguments.ranked_lists:
        from cmlreid_jax.experiments.ranked_page import picture_lists

        ranked = picture_lists(setups, arguments.ranked_lists)
    for section in report.write_report(setups, out, ranked):
        print(f"{section.title}. {' '.join(section.about)}")
        for line in section.setup.left_out:
            print(line, file=sys.stderr)
    if ranked:
        print(f"Ranked lists, with people's photos: {out / report.RANKED_PAGE}")
    print(f"Report: {out / report.PAGE}, beside its Markdown, LaTeX, CSV and figures.")
