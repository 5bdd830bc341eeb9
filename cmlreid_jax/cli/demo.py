"""`cmlreid demo`."""

import argparse
from pathlib import Path

from cmlreid_jax.cli.train import add_config_argument, train_and_summarise

TRAIN_PEOPLE, TEST_PEOPLE = 32, 24
SHORTER = "encoder.schedule.min_steps=25,casp.schedule.min_steps=15"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser, default=f"quick:{SHORTER}")
    parser.add_argument(
        "--workdir", type=Path, default=Path("runs/demo"), help="default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.config.load import load_settings
    from cmlreid_jax.datasets.drawn import draw_sites
    from cmlreid_jax.experiments.plan import Request

    settings = load_settings(arguments.config, arguments.overrides)
    folder = arguments.workdir / "drawn-people"
    learned, unseen = draw_sites(folder, train_people=TRAIN_PEOPLE, test_people=TEST_PEOPLE)
    print(
        f"The people in this demo are drawn, not photographed: see {folder}.\n"
        "Its scores show that the method learns, and say nothing about real cameras.\n",
        flush=True,
    )
    train_and_summarise(
        Request(settings, arguments.workdir, tuple(learned), tuple(unseen), score_before=True)
    )
