"""`cmlreid demo`."""

import argparse
from pathlib import Path

from cmlreid_jax.cli.train import add_config_argument, train_and_summarise

TRAIN_PEOPLE, TEST_PEOPLE = 32, 24
SHORTER = "encoder.schedule.min_steps=25,casp.schedule.min_steps=15"
NOTE = "These people are drawn, not photographed. The scores say nothing about real cameras."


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
    print(f"{NOTE}\nThey are in {folder}.\n", flush=True)
    sites = tuple(learned), tuple(unseen)
    train_and_summarise(Request(settings, arguments.workdir, *sites, score_before=True, note=NOTE))
