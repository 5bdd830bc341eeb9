"""One run from start to finish: plan, admit, learn, score and report."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import humanize

from cmlreid_jax.config.fields import differences
from cmlreid_jax.datasets.checks import notes
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.errors import InputError
from cmlreid_jax.experiments.admission import admit
from cmlreid_jax.experiments.plan import Plan
from cmlreid_jax.experiments.recording import Recorder, results_so_far, write_on_leader
from cmlreid_jax.methods.registry import build_method
from cmlreid_jax.methods.stage import Method, Task
from cmlreid_jax.reporting.run_page import write_run_page
from cmlreid_jax.runtime import cluster
from cmlreid_jax.runtime.hardware import build_towers, describe_hardware, on_accelerator
from cmlreid_jax.runtime.mesh import make_mesh
from cmlreid_jax.training.cost import estimate_seconds
from cmlreid_jax.training.feeding import describe_task
from cmlreid_jax.training.loop import Loop
from cmlreid_jax.training.monitor import open_logs
from cmlreid_jax.training.signals import stop_requests, stopping_at_once
from cmlreid_jax.training.state import initial_state, restore_state
from cmlreid_jax.workdir.checkpoints import Saver
from cmlreid_jax.workdir.layout import Workdir


def train(plan: Plan) -> dict[str, Any]:
    """Starts or resumes the plan's run, and returns its results. Every host calls it."""
    request, settings = plan.request, plan.request.settings
    workdir = Workdir(request.workdir)
    cluster.start()
    with stop_requests() as stop, cluster.together(), ExitStack() as stack:
        mesh, towers = make_mesh(), build_towers(settings.model)
        if settings.batch.size % mesh.size:
            raise InputError(
                f"A batch of {settings.batch.size} photos cannot be shared among {mesh.size} "
                "devices. Change batch.people, or the number of devices."
            )
        method = build_method(settings, towers)
        _require_one_job(plan)
        cluster.on_leader(lambda: stack.enter_context(workdir.locked()))
        cluster.require_shared(workdir.path)

        state = restore_state(workdir, settings, mesh)
        if state is None and workdir.finished_tasks():
            raise InputError(f"{workdir.path} has lost its state folder. Use a new --workdir.")
        finished = state.where().task if state else plan.inherited
        if state is None and request.parent:
            state = restore_state(Workdir(request.parent), settings, mesh)
            if state is None:
                raise InputError(f"--from needs the state folder of {request.parent}; it is gone.")
        with stopping_at_once(stop):  # Checking photos and fetching weights can take minutes.
            state = state or initial_state(settings, method, mesh)
            verdict = json.dumps(admit(plan, workdir, finished)) if cluster.is_leader() else ""
            description, unscorable = json.loads(cluster.from_leader(verdict))
        at_hand = {name: site for name, site in plan.datasets.items() if name not in unscorable}
        # A finished site is as it was recorded, whatever has become of its folder.
        plan = replace(plan, sites=tuple(description["sites"]), datasets=at_hand)
        results = results_so_far(plan, workdir, description)
        saver = Saver(workdir)  # It frees the space that an unfinished save holds.
        write_on_leader(workdir, lambda: workdir.write_description(description))

        logs = stack.enter_context(open_logs(workdir.logs_path))
        loop = Loop(settings, method, towers.image, mesh, state, saver, logs, stop)
        del state  # The first transform would otherwise leave a second copy alive.
        tasks = [_task(plan, index) for index in range(finished, plan.task_count)]
        _announce(plan, method, [task for task, _ in tasks])
        recorder = Recorder(plan, workdir, loop, results)
        loop.run(tasks, recorder.between_tasks)
        write_on_leader(workdir, lambda: write_run_page(results, workdir.report_path))
    return results


def _task(plan: Plan, index: int) -> tuple[Task, list[Dataset]]:
    sites = plan.at_hand([index + 1])
    earlier = (site["state"] for site in plan.sites if site["task"] and site["task"] <= index)
    return describe_task(index, sites, earlier), sites


def _require_one_job(plan: Plan) -> None:
    """Hosts that were given different things would hang, or train on a mixture."""
    request = plan.request
    photos = {name: list(dataset.paths) for name, dataset in plan.datasets.items()}
    parts = {"--workdir": request.workdir.resolve(), "config": request.settings, "data": photos}
    for name, value in parts.items():
        digest = hashlib.sha256(ascii(value).encode()).hexdigest()
        if cluster.from_leader(digest) != digest:
            raise InputError(
                f"This host's {name} differs from host 0's. Give every host the same command, "
                "and the same files."
            )


def _announce(plan: Plan, method: Method, tasks: Sequence[Task]) -> None:
    settings, finished = plan.request.settings, plan.task_count - len(tasks)
    hardware = describe_hardware(settings.model)
    cluster.say(
        f"{settings.method} on {hardware['devices']} x {hardware['device']}, "
        f"{hardware['hosts']} host(s), in {hardware['precision']}"
        + (" with fused attention" if hardware["fused_attention"] else "")
        + (f"; {finished} of {plan.task_count} tasks are done." if finished else ".")
    )
    if parent := plan.request.parent:
        for name, (old, new) in differences(Workdir(parent).settings(), settings).items():
            cluster.say(f"{name} is {new!r}; in {parent} it was {old!r}.")
    for site in plan.sites:
        dataset = plan.datasets.get(site["name"])
        for note in (
            notes(dataset) if dataset else ["its test photos are not all here: not re-scored."]
        ):
            cluster.say(f"{site['name']}: {note}")
    if not on_accelerator():
        seconds = estimate_seconds((s for task in tasks for s in method.stages(task)), settings)
        if seconds > 60:
            length = humanize.naturaldelta(seconds, months=False)
            cluster.say(f"There is no accelerator: the steps alone will take about {length} here.")
