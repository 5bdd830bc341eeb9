import csv
import json
import shutil

import numpy as np
import pytest

from cmlreid_jax.serving import jobs
from tests.support import cmlreid


def test_embed_writes_the_apis_vectors(tiny_run, older_encoder, gallery, tmp_path):
    (gallery / "notes.txt").write_text("no photo")
    out = tmp_path / "new" / "vectors"
    assert cmlreid("embed", tiny_run, gallery, "--task", 1, "--out", out) == 0
    saved = np.load(out)
    assert list(saved["paths"][[0, -1]]) == ["alice/0.png", "bob/8.png"]
    expected = older_encoder.embed([gallery / path for path in saved["paths"]])
    assert (saved["embeddings"].shape, saved["embeddings"].dtype) == ((9, 32), np.float32)
    np.testing.assert_allclose(saved["embeddings"], expected, atol=1e-5)
    assert saved["fingerprint"] == older_encoder.fingerprint


def test_embed_names_every_damaged_photo_and_writes_nothing(tiny_run, gallery, tmp_path, capsys):
    (gallery / "cut.png").write_bytes((gallery / "bob/6.png").read_bytes()[:200])
    (gallery / "empty.jpg").touch()
    assert cmlreid("embed", tiny_run, gallery, "--out", tmp_path / "x.npz") == 2
    message = capsys.readouterr().err
    assert "cut.png" in message and "empty.jpg" in message
    assert list(tmp_path.iterdir()) == [gallery]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed RUN absent --out x.npz", "Cannot list absent"),
        ("embed RUN empty --out x.npz", "empty holds no photo"),
        ("embed RUN gallery --out empty", "empty is a folder"),
        ("embed RUN gallery --out gallery/bob/6.png/x.npz", "Cannot write"),
        ("evaluate RUN --data absent", "absent"),
        ("evaluate RUN --data site site", "a second site named"),
        ("evaluate RUN --data site --false-match-rate 5", "between 0 and 1"),
    ],
)
def test_bad_input_is_refused_before_the_encoder_loads(
    line, message, drawn_sites, gallery, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jobs, "load", lambda *_, **__: pytest.fail("The encoder was loaded."))
    (tmp_path / "empty").mkdir()
    (tmp_path / "site").symlink_to(drawn_sites[0][0])
    assert cmlreid(*line.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("task", [1, 2])
def test_evaluate_repeats_the_runs_scores_with_no_training_photo(
    task, tiny_run, drawn_sites, tmp_path, capsys
):
    original = drawn_sites[0][task - 1]
    site = shutil.copytree(original, tmp_path / original.name)
    for row in csv.DictReader((site / "manifest.csv").read_text().splitlines()):
        if row["split"] == "train":
            (site / row["path"]).unlink()
    assert cmlreid("evaluate", tiny_run, "--task", task, "--data", site, "--json") == 0
    ((name, scores),) = json.loads(capsys.readouterr().out).items()
    assert scores.pop("threshold")["false_match_rate"] == 0.001
    results = json.loads((tiny_run / "results.json").read_text())
    assert scores == results["tasks"][task - 1]["scores"][name]


def test_evaluate_labels_reranking_and_gives_the_threshold(tiny_run, drawn_sites, capsys):
    options = ("--rerank", "--false-match-rate", 0.05)
    assert cmlreid("evaluate", tiny_run, "--data", *drawn_sites[1], *options) == 0
    table = capsys.readouterr().out
    assert "re-ranked" in table
    assert table.count("at most 0.05") == 2
