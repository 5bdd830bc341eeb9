"""`cmlreid search`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cmlreid_jax.cli.run_arguments import add_run_options, encoder_of_index

if TYPE_CHECKING:
    from cmlreid_jax.serving.matches import Match


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("index", metavar="INDEX", help="a folder that `cmlreid index add` made")
    parser.add_argument("queries", nargs="+", metavar="QUERY", help="photos, or folders of them")
    add_run_options(parser)
    parser.add_argument(
        "-k", "--top", type=int, default=10, metavar="K", help="matches a query (default: 10)"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SIMILARITY",
        help="leave out what is less similar; -1 keeps all (default: the index's own, if any)",
    )
    parser.add_argument("--json", action="store_true", help="print the matches as JSON")
    parser.add_argument("--picture", type=Path, metavar="X.png", help="also draw the matches")


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.serving.index import Index
    from cmlreid_jax.serving.photo_files import photo_files
    from cmlreid_jax.serving.picture import check_picture, write_picture

    index, queries = Index(arguments.index), photo_files(arguments.queries)
    stored = index.describe()["threshold"]
    if arguments.picture:
        check_picture(arguments.picture, len(queries), arguments.top)
    encoder = encoder_of_index(index, arguments)
    results = index.search(encoder, queries, arguments.top, arguments.threshold)
    if arguments.picture:
        write_picture(arguments.picture, queries, results)
    threshold = stored if arguments.threshold is None else arguments.threshold
    pairs = list(zip(queries, results, strict=True))
    if arguments.json:
        listed = [
            {"query": str(query), "matches": [match._asdict() for match in matches]}
            for query, matches in pairs
        ]
        print(json.dumps({"threshold": threshold, "results": listed}))
    else:
        print("\n\n".join(_format(query, matches, threshold) for query, matches in pairs))


def printable(name: str) -> str:
    """A file's name can hold a line break, a terminal's escape codes, or bytes that are no text."""
    return name if name.isprintable() else repr(name)


def _format(query: Path, matches: Sequence["Match"], threshold: float | None) -> str:
    if matches:
        rows = ["  rank  similarity  photo"] + [
            f"  {rank:>4}  {match.similarity:>10.6f}  {printable(match.path)}"
            for rank, match in enumerate(matches, 1)
        ]
    else:
        rows = ["  no match" + ("" if threshold is None else f" at {threshold:g} or more")]
    return "\n".join([printable(str(query)), *rows])
