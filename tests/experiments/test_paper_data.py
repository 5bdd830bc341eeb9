"""The paper's data sets, in miniature, through `train`."""

import json

import numpy as np
import pytest

from tests.miniatures import write_miniature, write_miniatures
from tests.support import FEW_STEPS, cmlreid, saved_state, train

TINY_MODEL = (
    "model.architecture=tiny,model.weights=random,model.height=32,model.width=16,batch.people=4,"
    "batch.images=2,encoder.schedule.max_steps=2,casp.schedule.max_steps=2,casp.context_width=16"
)


def last_task(workdir):
    return json.loads((workdir / "results.json").read_text())["tasks"][-1]


@pytest.mark.slow
def test_paper_runs_order_1_and_scores_the_seven_unseen_sets(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folders = write_miniatures(tmp_path / "data")
    assert cmlreid("train", "--config", f"paper:{TINY_MODEL}", "--workdir", "run") == 0
    scores = last_task(tmp_path / "run")["scores"]
    assert list(scores) == [
        *("market1501", "ltcc", "msmt17", "prcc"),
        *("cuhk01", "cuhk02", "grid", "sensereid", "prid2011", "vc-clothes", "celeb-reid-light"),
    ]
    assert {scores[name]["setting"] for name in ("ltcc", "prcc", "vc-clothes")} == {
        "cloth-changing"
    }
    assert "ten-splits" in scores["grid"]["other_settings"]

    capsys.readouterr()
    assert cmlreid("evaluate", "run", "--data", folders["grid"], "--json") == 0
    evaluated = json.loads(capsys.readouterr().out)["grid"]
    assert evaluated["other_settings"] == scores["grid"]["other_settings"]


def test_a_prepared_copy_trains_and_scores_as_its_folder(tmp_path, capsys):
    folder, packed = write_miniature(tmp_path, "viper"), tmp_path / "packed"
    assert cmlreid("prepare-data", folder, "--out", packed) == 0
    runs = tmp_path / "from-folder", tmp_path / "from-packed"
    for workdir, data in zip(runs, (folder, packed), strict=True):
        assert train(workdir, [data], config=f"{FEW_STEPS},method=sft") == 0
    np.testing.assert_equal(*map(saved_state, runs))
    assert last_task(runs[0])["scores"] == last_task(runs[1])["scores"]

    # The other nine splits would test on people whom the run has learned.
    capsys.readouterr()
    assert cmlreid("evaluate", runs[0], "--data", folder, "--json") == 0
    assert json.loads(capsys.readouterr().out)["viper"]["other_settings"] == {}
    assert last_task(runs[0])["scores"]["viper"]["other_settings"] == {}
