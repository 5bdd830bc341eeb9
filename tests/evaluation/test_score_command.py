import json
from pathlib import Path

import numpy as np
import pytest

from cmlreid_jax.cli.main import main

# The gallery ranks in its own order: a stranger, the same outfit, another outfit.
ARRAYS = {
    "query_features": [[1.0, 0.0]],
    "query_people": [2],
    "query_cameras": [0],
    "query_outfits": [0],
    "gallery_features": [[9.0, 1.0], [1.0, 1.0], [0.0, 5.0]],
    "gallery_people": [1, 2, 2],
    "gallery_cameras": [1, 1, 1],
    "gallery_outfits": [0, 0, 1],
}
STANDARD_MAP = 100 * (1 / 2 + 2 / 3) / 2


@pytest.fixture
def score(tmp_path, capsys):
    def run(*options, **changes):
        arrays = {name: x for name, x in {**ARRAYS, **changes}.items() if x is not None}
        np.savez(tmp_path / "mine.npz", **arrays)
        return main(["score", str(tmp_path / "mine.npz"), *options]), *capsys.readouterr()

    return run


def test_json(score):
    status, out, _ = score("--json", query_outfits=None, gallery_outfits=None)
    assert status == 0
    assert json.loads(out) == pytest.approx(
        {"mAP": STANDARD_MAP, "rank1": 0, "rank5": 100, "rank10": 100, "queries": 1, "skipped": 0}
    )


def test_table(score):
    assert score("--setting", "cloth-changing")[1].splitlines() == [
        "site      setting          mAP  Rank-1  Rank-5  Rank-10  queries  skipped",
        "mine.npz  cloth-changing  50.0     0.0   100.0    100.0        1        0",
    ]


def test_reranking_lifts_clustered_features_and_is_labelled(score):
    random = np.random.default_rng(0)
    people = np.tile(np.arange(20), 16)
    features = random.normal(size=(20, 32))[people] + 1.2 * random.normal(size=(320, 32))
    arrays = {
        f"{side}_{kind}": values[rows]
        for side, rows in [("query", slice(40)), ("gallery", slice(40, None))]
        for kind, values in [("features", features), ("people", people), ("cameras", range(320))]
    }
    plain, reranked = (json.loads(score("--json", *x, **arrays)[1]) for x in ([], ["--rerank"]))
    assert reranked["mAP"] > plain["mAP"] + 5
    assert reranked["reranked"] is True


@pytest.mark.parametrize(
    ("query", "gallery"),
    [
        (["zoë"], ["zoe", "zoë", "zoë"]),
        (["zoë".encode()], ["zoe", "zoë", "zoë"]),
        (np.int64([2**62 + 1]), np.uint64([2**62, 2**62 + 1, 2**62 + 1])),
        ([2**32], [0, 2**32, 2**32]),
        ([2.0], [[1], [2], [2]]),
    ],
)
def test_people_may_be_named_in_any_way(score, query, gallery):
    _, out, _ = score("--json", query_people=query, gallery_people=gallery)
    assert json.loads(out)["mAP"] == pytest.approx(STANDARD_MAP)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gallery_outfits": None}, "lacks gallery_outfits"),
        ({"query_features": [1.0, 0.0]}, "query_features must be real numbers of shape"),
        ({"query_features": [["1", "0"]]}, "query_features must be real numbers"),
        ({"gallery_features": np.empty((0, 2))}, "at least one photo"),
        ({"query_features": [[1.0, 0.0, 0.0]]}, "3 wide and gallery_features 2"),
        ({"query_features": [[np.nan, 0.0]]}, "query features hold NaN"),
        ({"gallery_people": [1, 2]}, "each of the 3 rows of gallery_features"),
        ({"query_cameras": ["c1"]}, "both be numbers or both be text"),
        ({"query_people": [np.nan]}, "query_people holds nan"),
        ({"query_people": np.float32([2**25])}, "too large for float32"),
        ({"gallery_cameras": [0, 0, 0]}, "from another camera, in the same outfit"),
    ],
)
def test_bad_arrays_get_one_message(score, changes, message):
    status, out, error = score("--setting", "same-clothes", **changes)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert "mine.npz" in error and message in error


def test_pickles_are_never_loaded(score, tmp_path):
    class LeavesAMark:
        def __reduce__(self):
            return Path.touch, (tmp_path / "mark",)

    status, _, error = score(query_people=np.array([LeavesAMark()]))
    assert status == 2 and "query_people is not a plain array" in error
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize("name", ["absent.npz", "empty.npz", "cut.npz", "single.npy", "."])
def test_unreadable_files(tmp_path, capsys, name):
    np.savez(tmp_path / "whole.npz", **ARRAYS)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:500])
    (tmp_path / "empty.npz").touch()
    np.save(tmp_path / "single.npy", np.ones(3))
    assert main(["score", str(tmp_path / name)]) == 2
    assert "cannot be read as an .npz file" in capsys.readouterr().err
