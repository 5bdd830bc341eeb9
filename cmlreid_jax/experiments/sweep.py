"""Runs a list of jobs, each in a folder of its own, and picks up where it stopped."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from cmlreid_jax.config.fields import differences
from cmlreid_jax.config.settings import site_names
from cmlreid_jax.errors import InputError, Interrupted
from cmlreid_jax.experiments.admission import admit
from cmlreid_jax.experiments.jobs import Job
from cmlreid_jax.experiments.plan import Request, make_plan
from cmlreid_jax.methods.registry import comparable
from cmlreid_jax.training.signals import stop_requests
from cmlreid_jax.workdir.layout import Workdir

Progress = Literal["new", "started", "finished"]


def choose(jobs: Sequence[Job], number: int | None) -> dict[int, Job]:
    """The jobs by number, or only the one of `number`."""
    if number is None:
        return dict(enumerate(jobs))
    if not 0 <= number < len(jobs):
        raise InputError(f"There is no job {number}. --job runs from 0 to {len(jobs) - 1} here.")
    return {number: jobs[number]}


def progress(job: Job, root: Path) -> Progress:
    """Refuses a folder that holds another run than the job's."""
    workdir = Workdir(root / job.name)
    if not workdir.description_path.exists():
        return "new"
    if changed := differences(comparable(workdir.settings()), comparable(job.settings)):
        listed = "; ".join(f"{name} is {old!r} there" for name, (old, _) in changed.items())
        raise InputError(
            f"{workdir.path} holds a run of another config: {listed}. "
            "Use a new --workdir, or undo the change."
        )
    if _has_other_sites(job, workdir):  # They may only have moved: the photos decide.
        admit(make_plan(_request(job, root)), workdir, len(workdir.finished_tasks()))
    return "finished" if workdir.is_finished() else "started"


def run_jobs(jobs: dict[int, Job], root: Path) -> None:
    """Every folder is checked before the first job starts. The first failure ends the sweep."""
    waiting = {number: job for number, job in jobs.items() if progress(job, root) != "finished"}
    print(f"{len(jobs) - len(waiting)} of {len(jobs)} jobs are finished.", file=sys.stderr)
    with stop_requests() as stop:
        for number, job in waiting.items():
            print(f"\nJob {number}: {job.name}", file=sys.stderr, flush=True)
            plan = make_plan(_request(job, root))

            from cmlreid_jax.experiments.run import train

            if stop.is_set():
                raise Interrupted(f"Stopped before job {number}. The same command continues.")
            train(plan)


def _request(job: Job, root: Path) -> Request:
    return Request(job.settings, root / job.name, job.data, job.unseen)


def _has_other_sites(job: Job, workdir: Workdir) -> bool:
    """By folder where folders were given, and by name where the config names the sites."""
    sites, data = workdir.description()["sites"], job.settings.data

    def same(recorded: list[dict[str, Any]], folders: Sequence[Path], names: str) -> bool:
        if folders:
            return [site["folder"] for site in recorded] == [str(f.resolve()) for f in folders]
        return [site["name"] for site in recorded] == site_names(names)

    learned, unseen = ([s for s in sites if bool(s["task"]) == part] for part in (True, False))
    return not (
        same(learned, job.data, data.order)
        and same(unseen, job.unseen, "" if job.data else data.unseen)
    )
