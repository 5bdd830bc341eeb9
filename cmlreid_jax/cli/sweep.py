"""`cmlreid sweep`."""

import argparse
from pathlib import Path

from cmlreid_jax.cli.folder_arguments import add_folders
from cmlreid_jax.cli.train import add_config_argument
from cmlreid_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tables", nargs="+", metavar="TABLE", help="1 to 7, figure-3, figure-4, unseen, or all"
    )
    add_config_argument(parser, default="paper")
    parser.add_argument("--workdir", type=Path, metavar="ROOT", help="each run gets a folder here")
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=[],
        metavar="N",
        help="by default three, from the config's seed: 0 1 2",
    )
    for flag, meaning in {
        "--data": "sites to learn; Table 2 permutes four: SC, CC, SC, CC. By default the config's",
        "--unseen": "sites to score after each task and never learn",
    }.items():
        add_folders(parser, flag, meaning)
    parser.add_argument("--job", type=int, metavar="N", help="run only this job, counting from 0")
    parser.add_argument("--dry-run", action="store_true", help="list the jobs, and run none")
    parser.add_argument("--count", action="store_true", help="print the number of jobs")


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.config.load import load_settings
    from cmlreid_jax.experiments.jobs import expand

    settings = load_settings(arguments.config, arguments.overrides)
    jobs = expand(arguments.tables, settings, arguments.seeds, arguments.data, arguments.unseen)
    if arguments.count:
        print(len(jobs))
        return

    from cmlreid_jax.experiments.sweep import choose, progress, run_jobs

    chosen, root = choose(jobs, arguments.job), arguments.workdir
    if arguments.dry_run:
        states = {number: progress(job, root) if root else "new" for number, job in chosen.items()}
        for number, job in chosen.items():
            print(f"{number:3}  {states[number]:8}  {job.name}")
    elif root is None:
        raise InputError("Give --workdir, the folder that will hold the runs.")
    else:
        run_jobs(chosen, root)
        print(f"Done. For the tables: cmlreid report {root} --out {root / 'report'}")
