"""The `cmlreid` command."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from itertools import islice

from cmlreid_jax.errors import EXPECTED, exit_status

# Each command is a module here with `add_arguments(parser)` and `run(arguments) -> int | None`.
# Only the chosen one is imported, and it imports JAX inside `run`, so that help is instant.
COMMANDS = {
    "demo": "learn a sequence of sites of drawn people; needs no data",
    "train": "learn sites in order and score after each; run it again to resume",
    "evaluate": "score a run on data sets",
    "score": "score anyone's features from an .npz file",
    "check-data": "report what a data folder holds, and what would spoil a run",
    "prepare-data": "pack a data set into a few large files for a cluster",
    "fetch-weights": "download CLIP into a folder, for nodes with no network",
    "embed": "write the embeddings of a folder of photos",
    "index": "build or change a searchable gallery",
    "search": "find the closest photos in an index",
    "export": "write the encoder as ONNX, StableHLO or safetensors",
    "sweep": "run the experiments behind a table of the paper",
    "report": "turn runs into the paper's tables and figures",
    "study": "make or tally the top-5 study",
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="cmlreid", description="Lifelong person re-identification in hybrid clothing states."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = importlib.import_module(f"cmlreid_jax.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(handler=module.run)

    argv, overrides = _split_overrides(argv)
    arguments = parser.parse_args(argv)
    if overrides and not hasattr(arguments, "overrides"):
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    arguments.overrides = overrides

    try:
        return arguments.handler(arguments) or 0
    except EXPECTED as error:
        print(f"cmlreid: {str(error) or 'Stopped.'}", file=sys.stderr)
        return exit_status(error)


def _split_overrides(argv: list[str]) -> tuple[list[str], list[str]]:
    """`--config.FIELD=VALUE` is open-ended, so argparse cannot list it."""
    rest: list[str] = []
    overrides: list[str] = []
    words = iter(argv)
    for word in words:
        if word.startswith("--config."):
            overrides += [word, *islice(words, int("=" not in word))]
        else:
            rest.append(word)
    return rest, overrides
