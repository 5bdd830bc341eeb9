"""One run from start to finish: plan, admit, learn, score and report."""

import hashlib
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import humanize

from cmlreid_jax.datasets.checks import notes
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.lifelong import summarise
from cmlreid_jax.experiments.admission import admit
from cmlreid_jax.experiments.plan import Plan
from cmlreid_jax.methods.registry import build_method
from cmlreid_jax.methods.stage import Method
from cmlreid_jax.reporting.run_page import write_run_page
from cmlreid_jax.runtime import cluster
from cmlreid_jax.runtime.hardware import build_towers, describe_hardware, on_accelerator
from cmlreid_jax.runtime.mesh import make_mesh
from cmlreid_jax.training.cost import estimate_seconds
from cmlreid_jax.training.feeding import describe_task
from cmlreid_jax.training.loop import Loop
from cmlreid_jax.training.monitor import open_logs
from cmlreid_jax.training.scoring import score_sites
from cmlreid_jax.training.signals import stop_requests, stopping_at_once
from cmlreid_jax.training.state import initial_state, restore_state
from cmlreid_jax.workdir.checkpoints import Saver, write_failure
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
            description = admit(plan, workdir, finished) if cluster.is_leader() else {}
            cluster.from_leader("admitted")
            state = state or initial_state(settings, method, mesh)
        results = workdir.results() or _first_results(plan)
        saver = Saver(workdir)  # It frees the space that an unfinished save holds.
        _write(workdir, lambda: workdir.write_description(description))

        logs = stack.enter_context(open_logs(workdir.logs_path))
        loop = Loop(settings, method, towers.image, mesh, state, saver, logs, stop)
        del state  # The first transform would otherwise leave a second copy alive.
        _announce(plan, method, finished)
        recorder = _Recorder(plan, workdir, loop, results)
        tasks = [plan.at_hand([number]) for number in range(1, plan.task_count + 1)]
        loop.run(tasks, recorder.between_tasks)
        _write(workdir, lambda: write_run_page(results, workdir.report_path))
    return results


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


def _write(workdir: Workdir, write: Callable[[], None]) -> None:
    def guarded() -> None:
        try:
            write()
        except OSError as error:
            raise write_failure(workdir.path, error) from error

    cluster.on_leader(guarded)


class _Recorder:
    """Keeps and scores each finished task. What a killed job left undone, the next one does."""

    def __init__(self, plan: Plan, workdir: Workdir, loop: Loop, results: dict[str, Any]) -> None:
        self.plan, self.workdir, self.loop, self.results = plan, workdir, loop, results
        self.kept = workdir.finished_tasks()
        self.started = time.monotonic()

    def between_tasks(self) -> None:
        plan, loop, results = self.plan, self.loop, self.results
        task = loop.state.where().task
        if task == plan.inherited:
            if (plan.request.score_before or task) and results["before"] is None:
                results["before"], _ = score_sites(loop, [], list(plan.datasets.values()))
                _write(self.workdir, lambda: self.workdir.write_results(results))
            return
        if task not in self.kept:
            loop.saver.save_encoder(loop.state.params["encoder"], loop.settings.model, task)
        if len(results["tasks"]) < task:
            entry = self._score(task)
            loop.saver.wait()  # Results never run ahead of the checkpoints.
            results["tasks"].append(entry)
            _write(self.workdir, self._publish)

    def _score(self, task: int) -> dict[str, Any]:
        plan, results = self.plan, self.results
        if len(results["tasks"]) != task - 1:
            raise InputError(f"{self.workdir.results_path} has lost its earlier tasks. Restore it.")
        learned = plan.at_hand(range(1, task + 1))
        scores, analyses = score_sites(self.loop, learned, plan.at_hand([None]))
        history = [entry["scores"] for entry in results["tasks"]] + [scores]
        for metric in ("mAP", "rank1"):
            self.loop.logs.write(metric, {name: s[metric] for name, s in scores.items()}, task)
        listed = ", ".join(f"{name} {site['mAP']:.1f}" for name, site in scores.items())
        _say(f"mAP after task {task} of {plan.task_count}: {listed or 'no site can be scored'}")
        seconds, self.started = time.monotonic() - self.started, time.monotonic()
        return {
            "task": task,
            "sites": [site["name"] for site in plan.sites if site["task"] == task],
            "scores": scores,
            **summarise(history, results["sites"]),
            "analyses": analyses,
            "seconds": seconds,
            "hardware": describe_hardware(self.loop.settings.model),
        }

    def _publish(self) -> None:
        self.workdir.write_results(self.results)
        if len(self.results["tasks"]) < self.plan.task_count:
            write_run_page(self.results, self.workdir.report_path)


def _first_results(plan: Plan) -> dict[str, Any]:
    parent = Workdir(plan.request.parent).results() if plan.request.parent else None
    private = ("folder", "fingerprints")  # Results get shared; where the photos lie does not.
    return {
        "settings": asdict(plan.request.settings),
        "sites": [{k: v for k, v in site.items() if k not in private} for site in plan.sites],
        "planned_tasks": plan.task_count,
        "inherited_tasks": plan.inherited,
        "before": None,
        "tasks": parent["tasks"] if parent else [],
    }


def _announce(plan: Plan, method: Method, finished: int) -> None:
    settings = plan.request.settings
    hardware = describe_hardware(settings.model)
    _say(
        f"{settings.method} on {hardware['devices']} x {hardware['device']}, "
        f"{hardware['hosts']} host(s), in {hardware['precision']}"
        + (" with fused attention" if hardware["fused_attention"] else "")
        + (f"; {finished} of {plan.task_count} tasks are done." if finished else ".")
    )
    for site in plan.sites:
        dataset = plan.datasets.get(site["name"])
        for note in notes(dataset) if dataset else ["its photos are not here: not re-scored."]:
            _say(f"{site['name']}: {note}")
    if not on_accelerator():
        tasks = (describe_task(i, plan.at_hand([i + 1])) for i in range(finished, plan.task_count))
        seconds = estimate_seconds((s for task in tasks for s in method.stages(task)), settings)
        if seconds > 60:
            length = humanize.naturaldelta(seconds, months=False)
            _say(f"There is no accelerator: the steps alone will take about {length} here.")


def _say(line: str) -> None:
    if cluster.is_leader():
        print(line, file=sys.stderr, flush=True)
