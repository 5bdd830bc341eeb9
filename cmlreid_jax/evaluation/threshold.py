"""The cosine similarity from which two photos count as one person, at a chosen false-match rate."""

from typing import Any

import numpy as np

from cmlreid_jax.datasets.protocol import true_pairs
from cmlreid_jax.datasets.table import Labels, Setting
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.similarity import similarity_blocks, unit_rows

# Thresholds are multiples of 1 / STEPS. A power of two scales a float exactly.
STEPS = 2**20
# A rate that rests on fewer false matches than this is mostly chance.
FEWEST_FALSE_MATCHES = 10
_ZERO_BIN = 2 * STEPS  # Rounding takes a cosine a little past -1 and 1.


def check_false_match_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise InputError(
            f"The false-match rate is a fraction between 0 and 1, such as 0.001, not {rate}."
        )


def find_threshold(
    query: np.ndarray,
    gallery: np.ndarray,
    query_labels: Labels,
    gallery_labels: Labels,
    rule: Setting,
    false_match_rate: float,
) -> dict[str, Any] | None:
    """The lowest similarity that at most `false_match_rate` of the different-person pairs reach.

    Both rates are fractions. Without any different-person pair the answer is None.
    """
    check_false_match_rate(false_match_rate)
    people = np.sort(gallery_labels.people)
    same = people.searchsorted(query_labels.people, "right") - people.searchsorted(
        query_labels.people
    )
    pairs = len(query) * len(gallery) - int(same.sum())
    if not pairs:
        return None

    false, true = np.zeros((2, 2 * _ZERO_BIN), np.int64)
    threshold = -2.0
    for rows, block in similarity_blocks(unit_rows(query, "query"), unit_rows(gallery, "gallery")):
        pair_rows, pair_columns, is_junk = true_pairs(query_labels[rows], gallery_labels, rule)
        np.add.at(true, _bins(block[pair_rows, pair_columns][~is_junk]), 1)
        # More pairs can only raise the threshold, so what lies below it needs no count.
        contends = block >= threshold
        contends[pair_rows, pair_columns] = False
        for values, chosen in zip(block, contends, strict=True):
            np.add.at(false, _bins(values[chosen]), 1)
        too_low = np.count_nonzero(np.cumsum(false[::-1]) / pairs > false_match_rate)
        threshold = (too_low - _ZERO_BIN) / STEPS
    return {
        "false_match_rate": false_match_rate,
        "similarity": float(threshold),
        "true_match_rate": float(true[too_low:].sum() / true.sum()),
        "pairs": pairs,
        "too_few_pairs": pairs * false_match_rate < FEWEST_FALSE_MATCHES,
    }


def _bins(similarities: np.ndarray) -> np.ndarray:
    return np.floor(similarities * STEPS).astype(np.intp) + _ZERO_BIN
