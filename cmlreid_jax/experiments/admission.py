"""Before the first step: are the photos sound, and is this the run that the directory holds?"""

import hashlib
import json
import platform
from dataclasses import asdict
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from cmlreid_jax.config.fields import differences
from cmlreid_jax.datasets.checks import require_usable
from cmlreid_jax.datasets.summary import fingerprint
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.errors import InputError
from cmlreid_jax.experiments.plan import Plan
from cmlreid_jax.methods.registry import comparable
from cmlreid_jax.workdir.layout import Workdir

_PACKAGES = ("cmlreid-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "pillow")


class Admission(NamedTuple):
    description: dict[str, Any]
    unscorable: list[str]  # sites that a resumed run would only score, and whose photos are gone


def admit(plan: Plan, workdir: Workdir, finished: int) -> Admission:
    """The training photos of the first `finished` tasks are not opened."""
    recorded = workdir.description() if workdir.description_path.exists() else None
    if recorded is None:
        _require_vacant(workdir)
    else:
        _refuse(workdir, _changed_settings(plan, workdir) + _changed_sites(plan, recorded))

    known = {site["name"]: site for site in recorded["sites"]} if recorded else {}
    sites, changes, unscorable = [], [], []
    for site in plan.sites:
        name, to_learn = site["name"], (site["task"] or 0) > finished
        try:
            now = _check_photos(plan.datasets.get(name), to_learn)
        except InputError:
            if to_learn or not recorded:
                raise
            now = {}
            unscorable.append(name)
        earlier = known.get(name, site)
        before = earlier.get("fingerprints", {})
        hint = "" if to_learn else " (to go on without scoring it, move its folder away)"
        changes += [
            f"the {part} photos or labels of '{name}' have changed{hint}"
            for part, value in now.items()
            if recorded and before.get(part, value) != value
        ]
        sites.append({**earlier, "folder": site["folder"], "fingerprints": before | now})
    _refuse(workdir, changes)

    parent = plan.request.parent
    versions = {"python": platform.python_version()} | {p: metadata.version(p) for p in _PACKAGES}
    description = {
        "settings": asdict(plan.request.settings),
        "parent": str(parent.resolve()) if parent else None,
        "parent_digest": _parent_digest(plan),
        "inherited_tasks": plan.inherited,
        "versions": recorded["versions"] if recorded else versions,
        "sites": sites,
    }
    return Admission(description, unscorable)


def _check_photos(dataset: Dataset | None, to_learn: bool) -> dict[str, str]:
    if dataset is None:
        return {}
    parts = {"test": dataset.test} | ({"training": dataset.train} if to_learn else {})
    require_usable(dataset, np.unique(np.concatenate(list(parts.values()))))
    return {part: fingerprint(dataset, rows) for part, rows in parts.items()}


def _parent_digest(plan: Plan) -> str | None:
    """Tells one parent from another, wherever it has been moved."""
    results = plan.request.parent and Workdir(plan.request.parent).results()
    return hashlib.sha256(json.dumps(results["tasks"]).encode()).hexdigest() if results else None


def _changed_settings(plan: Plan, workdir: Workdir) -> list[str]:
    changed = differences(comparable(workdir.settings()), comparable(plan.request.settings))
    return [f"{name} was {old!r} and is now {new!r}" for name, (old, new) in changed.items()]


def _changed_sites(plan: Plan, recorded: dict[str, Any]) -> list[str]:
    def outline(sites: Any) -> str:
        return ", ".join(
            f"{site['name']} ({'task ' + str(site['task']) if site['task'] else 'unseen'})"
            for site in sites
        )

    old, new = outline(recorded["sites"]), outline(plan.sites)
    changes = [] if old == new else [f"the sites were {old} and are now {new}"]
    if recorded["parent_digest"] != _parent_digest(plan):
        changes.append(f"it was started with --from {recorded['parent'] or 'left out'}")
    return changes


def _refuse(workdir: Workdir, changes: list[str]) -> None:
    if changes:
        listed = "".join(f"\n  - {change}" for change in changes)
        raise InputError(
            f"{workdir.path} holds a different run:{listed}\nUse a new --workdir, or undo the "
            f"change. To add a site to a finished run, use --from {workdir.path}."
        )


def _require_vacant(workdir: Workdir) -> None:
    ours = (
        workdir.results_path,
        workdir.report_path,
        workdir.states_path,
        workdir.encoder_path(1).parent,
    )
    if taken := [path.name for path in ours if path.exists()]:
        raise InputError(
            f"{workdir.path} is not a run, and training would overwrite its {', '.join(taken)}. "
            "Use a new --workdir."
        )
