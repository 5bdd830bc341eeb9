import json
from dataclasses import replace

import numpy as np
import pytest

from cmlreid_jax.cli.score_table import format_scores
from cmlreid_jax.datasets.table import Dataset, Labels, Trial
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.protocols import score_dataset
from cmlreid_jax.evaluation.threshold import STEPS, find_threshold


def trial(query, gallery, rule="standard"):
    return Trial(np.array(query), np.array(gallery), rule)


# Rows 0 and 3 are for training. Person 1 is at 0, 10 and 60 degrees, a stranger at 30.
YARD = Dataset(
    name="yard",
    release="manifest",
    protocol="",
    known=False,
    state="CC",
    paths=tuple("abcdef"),
    person_names=tuple("011012"),
    labels=Labels(np.int32([0, 1, 1, 0, 1, 2]), np.arange(6), np.int32([0, 0, 0, 0, 1, 0])),
    train=np.array([0, 3]),
    settings={
        "cloth-changing": (trial([1], [2, 4, 5], "cloth-changing"),),
        "standard": (trial([1], [2, 5]), trial([1], [4, 5])),
    },
    read=bytes,
)
ANGLES = np.radians([0, 10, 60, 30])
EMBEDDINGS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)


def test_the_headline_comes_first_and_trials_are_averaged():
    rest = {"rank5": 100, "rank10": 100, "queries": 1, "skipped": 0}
    assert score_dataset(YARD, EMBEDDINGS) == {
        "mAP": 50,
        "rank1": 0,
        **rest,
        "setting": "cloth-changing",
        "other_settings": {"standard": {"mAP": 75, "rank1": 50, **rest}},
    }


def test_the_table_shows_settings_reranking_and_an_unreliable_threshold():
    scores = json.loads(
        json.dumps(score_dataset(YARD, EMBEDDINGS, rerank=True, false_match_rate=0.01))
    )
    assert scores["threshold"] == {
        "false_match_rate": 0.01,
        "similarity": pytest.approx(np.cos(np.radians(30)), abs=2 / STEPS),
        "true_match_rate": 0,
        "pairs": 1,
        "too_few_pairs": True,
    }
    text = format_scores({"yard": scores})
    assert "yard  cloth-changing, re-ranked" in text
    assert "      standard, re-ranked" in text
    assert "Too few pairs" in text and "per pair" in text


def test_one_person_gives_no_threshold():
    alone = replace(YARD, settings={"standard": (trial([1], [2]),)})
    scores = score_dataset(alone, EMBEDDINGS[:2], false_match_rate=0.01)
    assert scores["threshold"] is None
    assert "no threshold" in format_scores({"yard": scores})


@pytest.mark.parametrize("rate", [1e-9, 0.001, 0.1, 0.999999])
def test_the_threshold_is_the_lowest_that_keeps_the_rate(every_path, rate):
    random = np.random.default_rng(0)
    labels = Labels(*random.integers(0, [[9], [3], [2]], (3, 340)))
    features = random.normal(size=(9, 8))[labels.people] + random.normal(size=(340, 8))
    query, gallery = np.split(features / np.linalg.norm(features, axis=1, keepdims=True), [40])
    same = labels.people[:40, None] == labels.people[40:]
    false = np.sort((query @ gallery.T)[~same])[::-1]
    true = (query @ gallery.T)[same & (labels.cameras[:40, None] != labels.cameras[40:])]

    found = find_threshold(query, gallery, labels[:40], labels[40:], "standard", rate)
    allowed = int(rate * len(false))
    assert found["similarity"] == pytest.approx(false[allowed], abs=2 / STEPS)
    assert np.sum(false >= found["similarity"]) == allowed
    assert found["true_match_rate"] == pytest.approx(np.mean(true >= found["similarity"]))
    assert (found["pairs"], found["too_few_pairs"]) == (len(false), allowed < 10)


@pytest.mark.parametrize("rate", [0, 1, -0.1, np.nan])
def test_an_impossible_rate_is_refused(rate):
    with pytest.raises(InputError, match="between 0 and 1"):
        score_dataset(YARD, EMBEDDINGS, false_match_rate=rate)


def test_errors_name_the_data_set():
    with pytest.raises(InputError, match="yard has no query"):
        score_dataset(replace(YARD, settings={}), EMBEDDINGS[:0])
    with pytest.raises(InputError, match=r"yard: .*NaN"):
        score_dataset(YARD, EMBEDDINGS * np.nan)
