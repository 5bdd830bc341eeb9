"""A data set's scores in each setting that its protocol has."""

from statistics import fmean
from typing import Any

import numpy as np

from cmlreid_jax.datasets.checks import require_scorable
from cmlreid_jax.datasets.table import Dataset, Labels, Setting, Trial
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.ranking import METRICS, score_features
from cmlreid_jax.evaluation.threshold import find_threshold


def score_dataset(
    dataset: Dataset,
    embeddings: np.ndarray,
    *,
    rerank: bool = False,
    false_match_rate: float | None = None,
) -> dict[str, Any]:
    """The headline setting's scores, with the others under "other_settings".

    `embeddings[i]` belongs to row `dataset.test[i]`. The threshold is always a plain cosine.
    """
    test = dataset.test
    first = require_scorable(dataset)
    if len(embeddings) != len(test):
        raise ValueError(f"{dataset.name} has {len(test)} test photos, not {len(embeddings)}.")

    def inputs(trial: Trial) -> tuple[np.ndarray, np.ndarray, Labels, Labels, Setting]:
        return (
            embeddings[test.searchsorted(trial.query)],
            embeddings[test.searchsorted(trial.gallery)],
            dataset.labels[trial.query],
            dataset.labels[trial.gallery],
            trial.rule,
        )

    headline = next(iter(dataset.settings))
    extras: dict[str, Any] = {"reranked": True} if rerank else {}
    try:
        if false_match_rate is not None:
            # Later trials draw on the same photos, and would count the same pairs again.
            extras["threshold"] = find_threshold(*inputs(first), false_match_rate)
        scores = {
            name: _average([score_features(*inputs(trial), rerank=rerank) for trial in trials])
            for name, trials in dataset.settings.items()
        }
    except InputError as error:
        raise InputError(f"{dataset.name}: {error}") from error
    return {**scores.pop(headline), "setting": headline, "other_settings": scores, **extras}


def _average(trials: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        **{key: fmean(trial[key] for trial in trials) for key in METRICS},
        **{key: round(fmean(trial[key] for trial in trials)) for key in ("queries", "skipped")},
    }
