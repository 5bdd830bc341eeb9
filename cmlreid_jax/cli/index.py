"""`cmlreid index`."""

import argparse
import json
from typing import Any

from cmlreid_jax.cli.run_arguments import add_run_options, encoder_of_index
from cmlreid_jax.cli.search import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        inner = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        inner.add_argument("index", metavar="INDEX", help="the index's folder")
        return inner

    add = action("add", "embed the photos that are new or have changed; makes INDEX if need be")
    remove = action("remove", "erase photos and their vectors from the index")
    for inner in (add, remove):
        inner.add_argument("places", nargs="+", metavar="PATH", help="photos, or folders of them")
    rebuild = action("rebuild", "embed every photo again, as a new encoder needs")
    rebuild.add_argument(
        "--drop-missing", action="store_true", help="leave out photos whose files are gone"
    )
    for inner in (add, rebuild):
        add_run_options(inner)
    threshold = action("threshold", "store the least similarity that counts as a match")
    threshold.add_argument(
        "similarity",
        type=similarity,
        metavar="SIMILARITY",
        help="as `cmlreid evaluate` reports it for the index's encoder, or 'none'",
    )
    describe = action("describe", "show the index's size, encoder and threshold")
    describe.add_argument("--json", action="store_true", help="print them as JSON")
    action("list", "print the path of every photo")


def similarity(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.serving.index import Index

    index = Index(arguments.index)
    match arguments.action:
        case "add":
            added = index.add(encoder_of_index(index, arguments), arguments.places, progress=True)
            print(f"{added.new:,} new, {added.changed:,} changed, {added.unchanged:,} unchanged.")
        case "remove":
            print(f"{index.remove(arguments.places):,} removed.")
        case "rebuild":
            before = index.describe()
            encoder = encoder_of_index(index, arguments)
            index.rebuild(encoder, drop_missing=arguments.drop_missing, progress=True)
            if before["threshold"] is not None and before["fingerprint"] != encoder.fingerprint:
                print(
                    "The old encoder's threshold is dropped. Measure one with `cmlreid evaluate`."
                )
        case "threshold":
            index.set_threshold(arguments.similarity)
        case "list":
            for path in index.paths():
                print(printable(path))
            return
    description = index.describe()
    print(json.dumps(description) if getattr(arguments, "json", False) else _format(description))


def _format(description: dict[str, Any]) -> str:
    shown = {name: "none" if value is None else value for name, value in description.items()}
    return "\n".join(f"{name:<12} {printable(str(value))}" for name, value in shown.items())
