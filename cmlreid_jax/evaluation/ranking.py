"""mAP and CMC, from the number of gallery photos that beat each true match."""

from typing import Any

import numpy as np

from cmlreid_jax.datasets.protocol import true_pairs
from cmlreid_jax.datasets.table import Labels, Setting
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.counting import count_at_least
from cmlreid_jax.evaluation.similarity import similarity_blocks, unit_rows

RANKS = (1, 5, 10)
METRICS = ("mAP", *(f"rank{rank}" for rank in RANKS))
_MATCH_NEEDS = {
    "standard": "from another camera",
    "cloth-changing": "from another camera, in another outfit",
    "same-clothes": "from another camera, in the same outfit",
}


def score_features(
    query: np.ndarray,
    gallery: np.ndarray,
    query_labels: Labels,
    gallery_labels: Labels,
    rule: Setting,
    *,
    rerank: bool = False,
) -> dict[str, Any]:
    """Ranks `gallery` (photos, width) for each row of `query` by cosine distance.

    Returns mAP, rank1, rank5 and rank10 in percent, the number of `queries` scored, and the number
    `skipped` for want of a true match. Of photos that tie, the wrong ones rank first.
    """
    if (len(query), len(gallery)) != (len(query_labels), len(gallery_labels)):
        raise InputError("Each row of the query and gallery features needs one row of labels.")
    query, gallery = unit_rows(query, "query"), unit_rows(gallery, "gallery")
    if rerank:
        from cmlreid_jax.evaluation.reranking import reranked_blocks

        blocks = reranked_blocks(query, gallery)
    else:
        blocks = similarity_blocks(query, gallery, stay_on_accelerator=True)

    scored = []
    for rows, block in blocks:
        pair_rows, pair_columns, is_junk = true_pairs(query_labels[rows], gallery_labels, rule)
        if not is_junk.all():
            counts = count_at_least(block, pair_rows, pair_columns)
            scored.append(_score_queries(pair_rows, counts, is_junk))
    if not scored:
        raise InputError(
            f"No query can be scored in the {rule} setting: none has a gallery photo of its person "
            f"{_MATCH_NEEDS[rule]}. Check the labels, or choose another setting."
        )
    precisions, first_ranks = np.concatenate(scored, axis=1)
    return {
        "mAP": 100 * float(precisions.mean()),
        **{f"rank{rank}": 100 * float(np.mean(first_ranks <= rank)) for rank in RANKS},
        "queries": len(precisions),
        "skipped": len(query) - len(precisions),
    }


def _score_queries(rows: np.ndarray, counts: np.ndarray, is_junk: np.ndarray) -> np.ndarray:
    """(average precision, rank of the first match) of each query that has a true match.

    The arguments describe every same-person pair; `counts` is from `count_at_least`.
    """
    # A lower count is a better place, so these keys order the pairs by query and then by place.
    span = int(counts.max()) + 1
    keys = rows.astype(np.int64) * span + counts
    own, matches = np.sort(keys), np.sort(keys[~is_junk])
    rows, counts = np.divmod(matches, span)
    own_ahead = own.searchsorted(matches, "right") - own.searchsorted(rows * span)

    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    sizes = np.diff(firsts, append=len(rows))
    found = np.arange(1, len(rows) + 1) - np.repeat(firsts, sizes)
    ranks = counts - own_ahead + found
    return np.stack([np.add.reduceat(found / ranks, firsts) / sizes, ranks[firsts]])
