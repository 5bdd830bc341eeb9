import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmlreid_jax.datasets.table import SETTINGS, Labels
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.ranking import score_features


def labels(people, cameras=0, outfits=0):
    return Labels(*(np.array(x, np.int32) for x in np.broadcast_arrays(people, cameras, outfits)))


def at_angles(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def random_labels(random, count, people):
    return labels(*(random.integers(0, high, count) for high in (people, 3, 2)))


def plain_sort(query, gallery, query_labels, gallery_labels, rule):
    """The protocol as papers define it; None if no query can be scored."""
    query, gallery = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (query, gallery))
    precisions, firsts = [], []
    for row, cosines in enumerate(query @ gallery.T):
        ranked = []
        for column, cosine in enumerate(cosines):
            same = query_labels.people[row] == gallery_labels.people[column]
            camera = query_labels.cameras[row] == gallery_labels.cameras[column]
            outfit = query_labels.outfits[row] == gallery_labels.outfits[column]
            junk = {"standard": False, "cloth-changing": outfit, "same-clothes": not outfit}[rule]
            if not (same and (camera or junk)):
                ranked.append((-cosine, same))
        if ranks := [rank for rank, (_, same) in enumerate(sorted(ranked), 1) if same]:
            precisions.append(np.mean([found / rank for found, rank in enumerate(ranks, 1)]))
            firsts.append(ranks[0])
    if not firsts:
        return None
    return {
        "mAP": 100 * np.mean(precisions),
        **{f"rank{k}": 100 * np.mean(np.array(firsts) <= k) for k in (1, 5, 10)},
        "queries": len(firsts),
        "skipped": len(query) - len(firsts),
    }


@pytest.mark.parametrize(
    ("rule", "precision", "rank1"),
    [
        ("standard", (1 / 1 + 2 / 3) / 2, 100),
        ("cloth-changing", 1 / 2, 0),
        ("same-clothes", 1 / 1, 100),
    ],
)
def test_hand_worked_case(rule, precision, rank1):
    # In order: the same camera, the same outfit, a stranger, another outfit, a stranger.
    gallery = labels([7, 7, 8, 7, 9], cameras=[0, 1, 0, 1, 1], outfits=[1, 0, 0, 1, 0])
    scores = score_features(
        at_angles(0, 0), at_angles(10, 20, 30, 40, 50), labels([7, 5]), gallery, rule
    )
    expected = {"mAP": 100 * precision, "rank1": rank1, "rank5": 100, "rank10": 100}
    assert scores == pytest.approx({**expected, "queries": 1, "skipped": 1})
    assert [type(value) for value in scores.values()] == [float] * 4 + [int] * 2


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 40), st.sampled_from(SETTINGS))
def test_equals_a_plain_sort_when_many_photos_tie(seed, queries, photos, rule):
    random = np.random.default_rng(seed)
    # Cosines of these are exact in float32, and take only five values.
    features = [random.choice([-1.0, 1.0], (count, 4)) for count in (queries, photos)]
    case = (*features, random_labels(random, queries, 4), random_labels(random, photos, 4), rule)
    if (expected := plain_sort(*case)) is None:
        with pytest.raises(InputError, match=f"No query can be scored in the {rule} setting"):
            score_features(*case)
    else:
        assert score_features(*case) == pytest.approx(expected)


@pytest.mark.parametrize("ties", [False, True])
def test_block_size_and_kernel_change_no_score(every_path, ties):
    random = np.random.default_rng(0)
    features = random.normal(size=(340, 4))
    query, gallery = np.split(np.sign(features) if ties else features, [40])
    query_labels = random_labels(random, 40, 6)
    query_labels.people[:7] = 99  # a whole block with nothing to count
    case = (query, gallery, query_labels, random_labels(random, 300, 5), "cloth-changing")
    assert score_features(*case) == pytest.approx(plain_sort(*case))


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_constant_embeddings_rank_last_in_a_gallery_sorted_by_person(value):
    gallery = labels(np.arange(20), cameras=1)
    scores = score_features(
        np.full((1, 4), value), np.full((20, 4), value), labels([0]), gallery, "standard"
    )
    assert (scores["mAP"], scores["rank10"]) == (5, 0)


@pytest.mark.parametrize(("scale", "dtype"), [(1e30, "f4"), (1e-30, "f4"), (6e4, "f2"), (99, "i1")])
def test_length_and_type_of_features_do_not_matter(scale, dtype):
    query, gallery = ((x * scale).astype(dtype) for x in (at_angles(0), at_angles(50, 10, 30)))
    scores = score_features(query, gallery, labels([1]), labels([0, 2, 1], 1), "standard")
    assert scores["mAP"] == 50


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_an_error(value):
    gallery = at_angles(0, 10, 20)
    gallery[2, 0] = value
    with pytest.raises(InputError, match=r"gallery features hold NaN.* row 2"):
        score_features(at_angles(0), gallery, labels([0]), labels([0, 1, 2], 1), "standard")
