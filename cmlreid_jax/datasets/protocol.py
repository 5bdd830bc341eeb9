"""The junk rule: which photos of a query's own person do not count, for or against."""

import numpy as np

from cmlreid_jax.datasets.table import Labels, Setting


def junk(rule: Setting, same_camera: np.ndarray, same_outfit: np.ndarray) -> np.ndarray:
    """Which same-person (query, gallery) pairs are taken out before ranking."""
    ruled_out = {"standard": False, "cloth-changing": same_outfit, "same-clothes": ~same_outfit}
    return same_camera | ruled_out[rule]


def true_pairs(
    query: Labels, gallery: Labels, rule: Setting
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every same-person pair as (query index, gallery index, is junk), sorted by both indices."""
    by_person = np.argsort(gallery.people, kind="stable")
    people = gallery.people[by_person]
    first = np.searchsorted(people, query.people, side="left")
    counts = np.searchsorted(people, query.people, side="right") - first
    query_index = np.repeat(np.arange(len(query)), counts)
    starts = np.cumsum(counts) - counts
    gallery_index = by_person[np.arange(counts.sum()) + np.repeat(first - starts, counts)]
    same_camera = query.cameras[query_index] == gallery.cameras[gallery_index]
    same_outfit = query.outfits[query_index] == gallery.outfits[gallery_index]
    return query_index, gallery_index, junk(rule, same_camera, same_outfit)


def count_scorable(query: Labels, gallery: Labels, rule: Setting) -> int:
    """How many queries keep a true match once the junk is gone."""
    query_index, _, is_junk = true_pairs(query, gallery, rule)
    return len(np.unique(query_index[~is_junk]))
