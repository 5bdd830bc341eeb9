"""Results made by hand, in the shape that `train` writes."""

from dataclasses import asdict

from cmlreid_jax.config.load import load_settings
from cmlreid_jax.evaluation.lifelong import summarise
from cmlreid_jax.workdir.layout import Workdir

OWN = ("street", "campus", "dusk", "lobby")
PAPERS = ("market1501", "ltcc", "msmt17", "prcc")
CHANGING = {"campus", "lobby", "ltcc", "prcc", "fog"}
HARDWARE = {"device": "cpu", "devices": 1, "hosts": 1, "precision": "float32"}
ANALYSES = {
    "state_accuracy": {"context_encoder": {"SC": 90.0, "CC": 70.0}},
    "concept_similarity": {"SC": {"SC": 0.8, "CC": -0.1}, "CC": {"SC": 0.2, "CC": 0.7}},
    "projection_weights": {"SC": {"SC": 0.9, "CC": 0.1}, "CC": {"SC": 0.3, "CC": 0.7}},
    "distances": {"f_proj": {"SC": {"intra": 0.1, "inter": 0.6}}},
}


def site(name, task, **changes):
    sizes = {"images": 40, "people": 10}
    return {
        "name": name,
        "release": "manifest",
        "protocol": "The site's own split.",
        "known": name in PAPERS,
        "official": name in PAPERS,
        "state": "CC" if name in CHANGING else "SC",
        **dict.fromkeys(("train", "query", "gallery"), sizes),
        "task": task,
        **changes,
    }


def scores(by_site):
    """Rank-1 is always 5 above mAP."""
    return {
        name: {
            "mAP": value,
            "rank1": value + 5,
            "setting": "cloth-changing" if name in CHANGING else "standard",
            "other_settings": {},
        }
        for name, value in by_site.items()
    }


def results(history, sites, config="paper", inherited=0, before=None, analyses=None):
    """`history` holds {site: mAP} for each task that is done."""
    history = list(map(scores, history))
    tasks = [
        {
            "task": number,
            "sites": [s["name"] for s in sites if s["task"] == number],
            "scores": history[number - 1],
            **summarise(history[:number], sites),
            "analyses": analyses or {},
            "seconds": 30.0,
            "hardware": HARDWARE,
        }
        for number in range(1, len(history) + 1)
    ]
    return {
        "settings": asdict(load_settings(config)),
        "sites": sites,
        "planned_tasks": max(s["task"] or 0 for s in sites),
        "inherited_tasks": inherited,
        "before": before and scores(before),
        "tasks": tasks,
    }


def sequence(level, arguments="", names=OWN, unseen=(), done=None, **site_changes):
    """A site scores `level` if SC and 10 less if CC, and loses 2 with each later task."""
    sites = [site(name, task, **site_changes) for task, name in enumerate(names, 1)]
    sites += [site(name, None) for name in unseen]
    history = [
        {
            s["name"]: level - 10 * (s["state"] == "CC") - 2 * (task - (s["task"] or task))
            for s in sites
            if (s["task"] or 0) <= task
        }
        for task in range(1, len(names) + 1)
    ]
    return results(history[:done], sites, f"paper:{arguments}", analyses=ANALYSES)


def save(root, *runs):
    """Under folder names that say nothing of what they hold."""
    for number, run in enumerate(runs):
        Workdir(root / f"run-{number}").write_results(run)
    return root
