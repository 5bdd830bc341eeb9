"""`cmlreid train`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cmlreid_jax.cli.folder_arguments import add_folders
from cmlreid_jax.errors import InputError

if TYPE_CHECKING:
    from cmlreid_jax.experiments.plan import Request


def add_config_argument(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    parser.add_argument(
        "--config",
        default=default,
        metavar="C",
        help="paper, full, quick, tiny or a file, with arguments (paper:order=2,method=lwf); "
        "change any field with --config.FIELD=VALUE",
    )
    parser.set_defaults(overrides=[])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--workdir", type=Path, required=True, help="where the run is kept")
    for flag, meaning in {
        "--data": "sites to learn, in order; by default the config's, from its data root",
        "--unseen": "sites to score after each task and never learn",
        "--rescore": "with --from: the old sites whose test photos you still have",
    }.items():
        add_folders(parser, flag, meaning)
    parser.add_argument(
        "--from",
        dest="parent",
        type=Path,
        metavar="RUN",
        help="continue this finished run on new sites, by default with its own config",
    )


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.config.load import load_settings
    from cmlreid_jax.methods.registry import find_method
    from cmlreid_jax.workdir.layout import Workdir

    if not (arguments.config or arguments.parent):
        raise InputError("Give --config (paper, full, quick, tiny or a file), or --from RUN.")
    config = arguments.config or Workdir(arguments.parent).settings()
    settings = load_settings(config, arguments.overrides)
    find_method(settings.method)

    from cmlreid_jax.experiments.plan import Request

    train_and_summarise(
        Request(
            settings,
            arguments.workdir,
            tuple(arguments.data),
            tuple(arguments.unseen),
            arguments.parent,
            tuple(arguments.rescore),
        )
    )


def train_and_summarise(request: "Request") -> None:
    from cmlreid_jax.experiments.plan import make_plan

    plan = make_plan(request)  # A wrong folder is refused before JAX is imported.

    from cmlreid_jax.experiments.run import train
    from cmlreid_jax.reporting.run_summary import summarise_run
    from cmlreid_jax.runtime.cluster import is_leader
    from cmlreid_jax.workdir.layout import Workdir

    results = train(plan)
    if is_leader():
        print(summarise_run(results))
        print(f"\nReport: {Workdir(request.workdir).report_path}")
