"""Averages and forgetting, from the scores of each site after each task."""

from statistics import fmean
from typing import Any

from cmlreid_jax.datasets.table import STATES

Scores = dict[str, Any]
Site = dict[str, Any]
SUMMARY_METRICS = ("mAP", "rank1")


def summarise(history: list[dict[str, Scores]], sites: list[Site]) -> dict[str, Any]:
    """Sums up the last entry of `history`, in which entry t holds the scores after task t + 1.

    A site has a "name", a "state" and the "task" that learns it (from 1; None if unseen). One that
    is still to be learned, or has no score, counts nowhere. A figure that no site gives is None.
    """
    present = history[-1]
    scored = [site for site in sites if site["name"] in present]
    unseen = [site for site in scored if site["task"] is None]
    learned = [site for site in scored if site["task"] is not None and site["task"] <= len(history)]
    return {
        "averages": _averages(present, learned),
        "unseen_averages": _averages(present, unseen),
        "forgetting": _forgetting(history, learned),
    }


def _averages(scores: dict[str, Scores], sites: list[Site]) -> dict[str, Scores | None]:
    groups = {state: [site for site in sites if site["state"] == state] for state in STATES}
    return {
        name: _mean([scores[site["name"]] for site in group]) if group else None
        for name, group in [*groups.items(), ("total", sites)]
    }


def _forgetting(history: list[dict[str, Scores]], learned: list[Site]) -> Scores | None:
    drops = {}
    for site in learned:
        name = site["name"]
        if earlier := [scores[name] for scores in history[site["task"] - 1 : -1] if name in scores]:
            drops[name] = {
                metric: max(scores[metric] for scores in earlier) - history[-1][name][metric]
                for metric in SUMMARY_METRICS
            }
    return {**_mean(list(drops.values())), "sites": drops} if drops else None


def _mean(scores: list[Scores]) -> Scores:
    return {metric: fmean(score[metric] for score in scores) for metric in SUMMARY_METRICS}
