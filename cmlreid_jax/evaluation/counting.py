"""How many gallery photos beat each true match: all that a rank needs, and cheaper than a sort."""

import numpy as np

from cmlreid_jax.evaluation.similarity import Block, for_each_row

BINS = 8192


def count_at_least(block: Block, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each (row, column), sorted by row: how many values in that row are at least that one."""
    if not isinstance(block, np.ndarray):
        from cmlreid_jax.evaluation import device

        return device.count_at_least(block, rows, columns)

    counts = np.empty(len(rows), np.int64)
    bounds = np.searchsorted(rows, np.arange(len(block) + 1))

    def count(row: int) -> None:
        pairs = slice(bounds[row], bounds[row + 1])
        counts[pairs] = _count_in_row(block[row], columns[pairs])

    for_each_row(count, block)
    return counts


def _count_in_row(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    matches = values[columns]
    # What lies below the worst match changes no count, and with good features that is nearly all.
    rivals = values >= matches.min(initial=np.inf)
    if np.count_nonzero(rivals) <= max(BINS, len(values) // 2):
        return _count_by_sorting(values.compress(rivals), matches)

    # Binning keeps the order, so only the values that share a bin with a match need comparing.
    scaled = values - values.min()
    scaled *= BINS / max(scaled.max(), 1e-30)
    bins = scaled.astype(np.intp)
    sizes = np.bincount(bins)
    has_match = np.zeros(len(sizes), bool)
    has_match[bins[columns]] = True
    sizes[has_match] = 0
    in_higher_bins = sizes.sum() - sizes.cumsum()[bins[columns]]
    return in_higher_bins + _count_by_sorting(values.compress(has_match.take(bins)), matches)


def _count_by_sorting(values: np.ndarray, matches: np.ndarray) -> np.ndarray:
    return len(values) - np.sort(values).searchsorted(matches)
