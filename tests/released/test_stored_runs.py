"""Runs as earlier versions wrote them. The folders here are never made again.

`run-N` is format version N: `tiny` with cmlreid-plus and four steps a stage, on the first two of
the `drawn_sites`.
"""

import json
import shutil
from pathlib import Path

import pytest

from cmlreid_jax.config.settings import Retention
from cmlreid_jax.workdir.layout import Workdir
from tests.support import FEW_STEPS_PLUS, cmlreid, saved_state, train

FIRST, SECOND = (Path(__file__).parent / f"run-{version}" for version in (1, 2))
# The switches that each one's cmlreid-plus lacked.
OFF = {
    FIRST: (
        "fusion_by_state",
        "whitening",
        "whitened_loss",
        "contrast",
        "varied_views",
        "whole_photos",
    ),
    SECOND: ("fusion_by_state",),
}
each_run = pytest.mark.parametrize("run", OFF, ids=lambda run: run.name)


@each_run
def test_its_encoder_repeats_its_scores(run, drawn_sites, capsys):
    assert cmlreid("evaluate", run, "--data", *drawn_sites[0][:2], "--json") == 0
    stored = json.loads((run / "results.json").read_text())["tasks"][-1]["scores"]
    now = json.loads(capsys.readouterr().out)
    assert [now[name]["mAP"] for name in stored] == pytest.approx(
        [scores["mAP"] for scores in stored.values()]
    )


@pytest.mark.parametrize(("run", "whitened"), [(FIRST, (None, 1)), (SECOND, (3, 3))])
def test_it_continues_with_its_own_switches_unless_asked_for_todays(
    run, whitened, tmp_path, drawn_sites
):
    assert Workdir(run).settings().retention == Retention(**dict.fromkeys(OFF[run], False))
    add = ("train", "--from", run, "--data", drawn_sites[0][2], "--workdir")
    assert cmlreid(*add, tmp_path / "same") == 0
    assert cmlreid(*add, tmp_path / "new", "--config", FEW_STEPS_PLUS) == 0
    assert len(Workdir(tmp_path / "same").results()["tasks"]) == 3
    states = [saved_state(tmp_path / name) for name in ("same", "new")]
    assert tuple(state.get("memory/whitening/sites") for state in states) == whitened
    assert ["memory/state_gap/projection/kernel" in state for state in states] == [False, True]


@each_run
def test_it_resumes_only_as_the_run_that_it_was(run, tmp_path, drawn_sites, capsys):
    copy, sites = shutil.copytree(run, tmp_path / "run"), drawn_sites[0][:2]
    assert train(copy, sites, config=FEW_STEPS_PLUS) == 2
    assert "retention.fusion_by_state was False and is now None" in capsys.readouterr().err
    # The drawn photos' bytes depend on Pillow's encoder, so their hashes are left out.
    description = json.loads((copy / "run.json").read_text())
    for site in description["sites"]:
        site["fingerprints"] = {}
    (copy / "run.json").write_text(json.dumps(description))
    off = [f"--config.retention.{switch}=0" for switch in OFF[run]]
    assert train(copy, sites, *off, config=FEW_STEPS_PLUS) == 0


@each_run
def test_a_report_does_not_take_it_for_todays_method(run, tmp_path):
    assert cmlreid("report", run, "--out", tmp_path) == 0
    assert "CMLReID-plus, retention.fusion_by_state=False" in (tmp_path / "table-1.csv").read_text()
    weights = json.loads((run / "results.json").read_text())["tasks"][-1]["analyses"]
    share = weights["projection_weights"]["SC"]["SC"]
    assert str(share)[:6] in (tmp_path / "table-4.csv").read_text()
