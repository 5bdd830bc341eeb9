"""A run's results: what it inherits, and what each finished task adds."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.lifelong import summarise
from cmlreid_jax.experiments.plan import Plan
from cmlreid_jax.reporting.run_page import write_run_page
from cmlreid_jax.runtime import cluster
from cmlreid_jax.runtime.hardware import describe_hardware
from cmlreid_jax.training.loop import Loop
from cmlreid_jax.training.scoring import score_sites
from cmlreid_jax.workdir.checkpoints import write_failure
from cmlreid_jax.workdir.layout import Workdir


def write_on_leader(workdir: Workdir, write: Callable[[], None]) -> None:
    def guarded() -> None:
        try:
            write()
        except OSError as error:
            raise write_failure(workdir.path, error) from error

    cluster.on_leader(guarded)


class Recorder:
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
                self._score_start()
                write_on_leader(self.workdir, lambda: self.workdir.write_results(results))
            return
        if task not in self.kept:
            loop.saver.save_encoder(loop.state.params["encoder"], loop.settings.model, task)
        if len(results["tasks"]) < task:
            entry = self._score(task)
            loop.saver.wait()  # Results never run ahead of the checkpoints.
            results["tasks"].append(entry)
            write_on_leader(self.workdir, self._publish)

    def _score_start(self) -> None:
        """The starting encoder is also the last inherited task's, so this fills that one's gaps."""
        plan, results = self.plan, self.results
        results["before"], _ = score_sites(self.loop, [], list(plan.datasets.values()))
        for site in plan.at_hand(range(1, plan.inherited + 1)):
            if site.name in results["before"]:
                results["tasks"][-1]["scores"].setdefault(site.name, results["before"][site.name])
        history = [entry["scores"] for entry in results["tasks"]]
        for entry in results["tasks"]:
            sites = [site for site in results["sites"] if site["task"]]
            fresh = summarise(history[: entry["task"]], sites)
            entry.update(averages=fresh["averages"], forgetting=fresh["forgetting"])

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
        cluster.say(
            f"mAP after task {task} of {plan.task_count}: {listed or 'no site can be scored'}"
        )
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


def results_so_far(plan: Plan, workdir: Workdir, description: dict[str, Any]) -> dict[str, Any]:
    results = workdir.results() or _first_results(plan, description)
    if results["before"] is not None:
        for name, dataset in plan.datasets.items():
            if dataset.settings and name not in results["before"]:
                raise InputError(
                    f"{workdir.path} began without '{name}', so it has no score from before. "
                    "Leave it out, and compare the two runs with `cmlreid evaluate`."
                )
    return {**results, "settings": asdict(plan.request.settings)}


def _first_results(plan: Plan, description: dict[str, Any]) -> dict[str, Any]:
    private = ("folder", "fingerprints")  # Results get shared; where the photos lie does not.
    return {
        "settings": asdict(plan.request.settings),
        "sites": [{k: v for k, v in site.items() if k not in private} for site in plan.sites],
        "planned_tasks": plan.task_count,
        "inherited_tasks": plan.inherited,
        "note": plan.request.note,
        "before": None,
        "tasks": _inherited_tasks(plan, description),
    }


def _inherited_tasks(plan: Plan, description: dict[str, Any]) -> list[dict[str, Any]]:
    """The parent's history, less the scores on test photos that have changed since."""
    if plan.request.parent is None:
        return []
    parent = Workdir(plan.request.parent)
    tasks = (parent.results() or {})["tasks"]
    now = {site["name"]: site["fingerprints"].get("test") for site in description["sites"]}
    for site in parent.description()["sites"]:
        name, then = site["name"], site["fingerprints"].get("test")
        if now.get(name, then) != then:
            cluster.say(f"{name}: its test photos have changed, so its history starts again.")
            for task in tasks:
                task["scores"].pop(name, None)
    return tasks
