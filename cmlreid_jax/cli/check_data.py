"""`cmlreid check-data`: what a data folder holds, and what would spoil a run."""

import argparse
import json
from pathlib import Path
from typing import Any

from cmlreid_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DIR", help="a data set's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON value")
    parser.add_argument(
        "--open",
        choices=("all", "test", "none"),
        default="all",
        help="which photos to decode: test suits a site that is already learnt (default: all)",
    )
    parser.add_argument(
        "--max-train-people",
        type=int,
        default=0,
        metavar="N",
        help="keep the first N training people; other lifelong papers keep 500",
    )
    parser.add_argument(
        "--contact-sheet", type=Path, metavar="FILE.png", help="draw a few people of each split"
    )
    parser.add_argument(
        "--write-manifest",
        type=Path,
        metavar="FILE.csv",
        help="save your own site's labels and split as a new manifest",
    )


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.datasets.checks import report, rows_to_open
    from cmlreid_jax.datasets.contact_sheet import SHEET_SUFFIXES, write_contact_sheet
    from cmlreid_jax.datasets.load import load_dataset, save_split

    sheet = arguments.contact_sheet
    if sheet and sheet.suffix.lower() not in SHEET_SUFFIXES:
        raise InputError(f"--contact-sheet {sheet} must end in {' or '.join(SHEET_SUFFIXES)}.")
    if sheet and arguments.open == "none":
        raise InputError("--contact-sheet needs photos. Leave out --open none.")
    if arguments.max_train_people < 0:
        raise InputError("--max-train-people must be positive, or 0 to keep everyone.")
    dataset = load_dataset(
        arguments.data, max_train_people=arguments.max_train_people, all_splits=True
    )
    if arguments.write_manifest:
        save_split(arguments.data, arguments.write_manifest)
    rows = rows_to_open(dataset, arguments.open)
    found = report(dataset, rows)
    if sheet:
        write_contact_sheet(dataset, rows, sheet)
    print(json.dumps(found, indent=2) if arguments.json else _as_text(found), flush=True)
    if problems := found["problems"]:
        raise InputError(
            f"{arguments.data} would spoil a run. Problem 1 of {len(problems):,}: {problems[0]}"
        )


def _as_text(found: dict[str, Any]) -> str:
    state = {"SC": "same clothes", "CC": "cloth-changing"}[found["state"]]
    official = found["official_counts"]
    lines = [f"{found['name']} ({found['release']}; {state})", found["protocol"], ""]
    lines.append(f"{'':16}{'images':>9}{'people':>9}" + (f"{'official':>19}" if official else ""))
    for split in ("train", "query", "gallery"):
        line = f"{split:16}{found[split]['images']:9,}{found[split]['people']:9,}"
        if official:
            line += "{images:,} / {people:,}".format(**official[split]).rjust(19)
        lines.append(line)
    if found["settings"]:
        columns = ("queries", "scorable", "gallery", "trials")
        lines += ["", f"{'setting':16}" + "".join(f"{column:>9}" for column in columns)]
        for name, setting in found["settings"].items():
            lines.append(f"{name:16}" + "".join(f"{setting[column]:9,}" for column in columns))
    lines += ["", *(f"Note: {note}" for note in found["notes"])]
    lines += [f"Problem: {problem}" for problem in found["problems"]] or [
        f"No problems. Photos decoded: {found['opened']:,}."
    ]
    return "\n".join(lines)
