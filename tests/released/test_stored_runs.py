"""Runs as earlier versions wrote them. The folders here are never made again.

`run-1` is format version 1: `tiny` with cmlreid-plus and four steps a stage, on the first two of
the `drawn_sites`.
"""

import json
import shutil
from pathlib import Path

import pytest

from cmlreid_jax.config.settings import Retention
from cmlreid_jax.workdir.layout import Workdir
from tests.support import FEW_STEPS_PLUS, cmlreid, saved_state, train

RUN = Path(__file__).parent / "run-1"
OFF = ("whitening=0", "whitened_loss=0", "contrast=0", "varied_views=0", "whole_photos=0")


def test_its_encoder_repeats_its_scores(drawn_sites, capsys):
    assert cmlreid("evaluate", RUN, "--data", *drawn_sites[0][:2], "--json") == 0
    stored = json.loads((RUN / "results.json").read_text())["tasks"][-1]["scores"]
    now = json.loads(capsys.readouterr().out)
    assert [now[name]["mAP"] for name in stored] == pytest.approx(
        [scores["mAP"] for scores in stored.values()]
    )


def test_it_continues_with_fusion_alone_unless_asked_for_more(tmp_path, drawn_sites):
    assert Workdir(RUN).settings().retention == Retention(None, 0, False, False, False, False)
    add = ("train", "--from", RUN, "--data", drawn_sites[0][2], "--workdir")
    assert cmlreid(*add, tmp_path / "same") == 0
    assert "memory/whitening/sites" not in saved_state(tmp_path / "same")
    assert len(Workdir(tmp_path / "same").results()["tasks"]) == 3
    assert cmlreid(*add, tmp_path / "new", "--config", FEW_STEPS_PLUS) == 0
    assert saved_state(tmp_path / "new")["memory/whitening/sites"] == 1


def test_it_resumes_only_as_the_run_that_it_was(tmp_path, drawn_sites, capsys):
    run, sites = shutil.copytree(RUN, tmp_path / "run"), drawn_sites[0][:2]
    assert train(run, sites, config=FEW_STEPS_PLUS) == 2
    assert "retention.whitening was 0.0 and is now None" in capsys.readouterr().err
    # The drawn photos' bytes depend on Pillow's encoder, so their hashes are left out.
    description = json.loads((run / "run.json").read_text())
    for site in description["sites"]:
        site["fingerprints"] = {}
    (run / "run.json").write_text(json.dumps(description))
    off = [f"--config.retention.{switch}" for switch in OFF]
    assert train(run, sites, *off, config=FEW_STEPS_PLUS) == 0


def test_a_report_does_not_take_it_for_todays_method(tmp_path):
    assert cmlreid("report", RUN, "--out", tmp_path) == 0
    assert "CMLReID-plus, retention.whitening=0.0" in (tmp_path / "table-1.csv").read_text()
    weights = json.loads((RUN / "results.json").read_text())["tasks"][-1]["analyses"]
    share = weights["projection_weights"]["SC"]["SC"]
    assert str(share)[:6] in (tmp_path / "table-4.csv").read_text()
