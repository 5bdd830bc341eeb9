"""`cmlreid train`, as a user runs it."""

import csv
import json
import shutil
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from cmlreid_jax.methods import sft
from cmlreid_jax.workdir.checkpoints import load_encoder
from tests.support import FEW_STEPS, cmlreid, flat, saved_state, train

SFT = f"{FEW_STEPS},method=sft"


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def encoder(workdir, task=None):
    return flat(load_encoder(workdir, task)[1])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def photos_of(site, split):
    with (site / "manifest.csv").open() as file:
        return [site / row["path"] for row in csv.DictReader(file) if row["split"] == split]


@pytest.fixture
def sites(tmp_path, drawn_sites):
    return [shutil.copytree(site, tmp_path / site.name) for site in drawn_sites[0]]


def test_a_run_scores_seen_and_unseen_sites_after_every_task(tiny_run, drawn_sites):
    first, second, unseen = (site.name for site in (*drawn_sites[0][:2], drawn_sites[1][0]))
    tasks = results(tiny_run)["tasks"]
    assert [list(task["scores"]) for task in tasks] == [[first, unseen], [first, second, unseen]]
    assert tasks[1]["scores"][second]["setting"] == "cloth-changing"
    drop = tasks[0]["scores"][first]["mAP"] - tasks[1]["scores"][first]["mAP"]
    assert tasks[1]["forgetting"]["mAP"] == pytest.approx(drop)
    assert first in (tiny_run / "report.html").read_text()
    assert len(list(tiny_run.glob("state/*"))) == 1 and len(list(tiny_run.glob("encoders/*"))) == 2
    assert b"AKFP/triplet" in b"".join(contents(tiny_run / "logs").values())
    assert saved_state(tiny_run)["memory/prototypes/started"].all()


def test_evaluate_needs_only_the_run_and_repeats_its_scores(tiny_run, drawn_sites, capsys):
    site = drawn_sites[0][0]
    assert cmlreid("evaluate", tiny_run, "--task", 1, "--data", site, "--json") == 0
    recorded = results(tiny_run)["tasks"][0]["scores"][site.name]
    assert json.loads(capsys.readouterr().out)[site.name]["mAP"] == pytest.approx(recorded["mAP"])


def test_the_demo_learns_and_says_that_its_people_are_drawn(tmp_path, capsys):
    assert cmlreid("demo", "--config", "tiny:method=sft", "--workdir", tmp_path) == 0
    assert "are drawn" in capsys.readouterr().out
    assert "are drawn" in (tmp_path / "report.html").read_text()
    run = results(tmp_path)
    gains = [
        s["mAP"] - run["before"][name]["mAP"] for name, s in run["tasks"][-1]["scores"].items()
    ]
    assert np.mean(gains) > 2


def test_a_finished_run_is_left_as_it_is(tiny_run, drawn_sites, tmp_path):
    workdir = shutil.copytree(tiny_run, tmp_path / "copy")
    more = ("--unseen", drawn_sites[1][0], "--config.checkpoints.every_steps=7")
    assert train(workdir, drawn_sites[0][:2], *more) == 0
    assert results(workdir) == results(tiny_run)


@pytest.mark.parametrize(
    ("count", "more", "message"),
    [
        (2, ["--config.seed=1"], "seed was 0 and is now 1"),
        (3, [], "the sites were"),
    ],
)
def test_a_different_run_is_refused(tiny_run, drawn_sites, capsys, count, more, message):
    before = contents(tiny_run)
    assert train(tiny_run, drawn_sites[0][:count], "--unseen", drawn_sites[1][0], *more) == 2
    assert message in capsys.readouterr().err
    assert contents(tiny_run) == before


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--config.batch.peple=4"], "Did you mean batch.people"),
        (["--config.method=lfw"], "no method 'lfw'"),
        (["--config.retention.fusion_by_state=true"], "while retention.fusion is off"),
        (["--config.batch.people=10"], "8 people to train on, and a batch needs 10"),
        (["--config.batch.people=3"], "6 photos cannot be shared among 4 devices"),
        (["--data", "no-such-folder"], "no-such-folder"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(tmp_path, drawn_sites, capsys, more, message):
    assert train(tmp_path / "run", drawn_sites[0][:1], *more) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "run").exists()


def test_someone_elses_files_are_not_overwritten(tmp_path, drawn_sites, capsys):
    (tmp_path / "results.json").write_text("mine")
    assert train(tmp_path, drawn_sites[0][:1]) == 2
    assert "overwrite its results.json" in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == "mine"


def test_a_bad_photo_of_a_later_task_stops_the_run_before_the_first(tmp_path, sites, capsys):
    photo = photos_of(sites[1], "train")[0]
    photo.write_bytes(photo.read_bytes()[:200])
    assert train(tmp_path / "run", sites[:2]) == 2
    assert photo.name in capsys.readouterr().err and not (tmp_path / "run/state").exists()


def test_divergence_is_named_and_never_saved_and_resuming_checks_the_data(
    tmp_path, sites, monkeypatch, capsys
):
    healthy = sft.fine_tuning_stage

    def diverging(settings, towers, task):
        stage = healthy(settings, towers, task)

        def loss(params, memory, batch):
            value, rest = stage.loss(params, memory, batch)
            return value * jnp.where(batch.progress == 0.5, jnp.nan, 1), rest

        return replace(stage, loss=loss) if task.index else stage

    workdir, often = tmp_path / "run", "--config.checkpoints.every_steps=1"
    with monkeypatch.context() as patch:
        patch.setattr(sft, "fine_tuning_stage", diverging)
        assert train(workdir, sites[:2], often, config=SFT) == 1
    assert "not finite at step 3" in capsys.readouterr().err
    state = saved_state(workdir)
    assert state["position"].tolist() == [1, 0, 2]
    assert all(np.isfinite(leaf).all() for leaf in state.values())

    photo = photos_of(sites[1], "train")[0]
    original = photo.read_bytes()
    Image.new("RGB", (64, 128)).save(photo)
    assert train(workdir, sites[:2], config=SFT) == 2
    assert f"training photos or labels of '{sites[1].name}'" in capsys.readouterr().err

    photo.write_bytes(original)
    shutil.rmtree(sites[0])  # It is finished, so it need not be kept.
    assert train(workdir, sites[:2], config=SFT) == 0
    assert list(results(workdir)["tasks"][1]["scores"]) == [sites[1].name]


def test_joint_is_one_task_of_all_sites(tmp_path, drawn_sites):
    assert train(tmp_path, drawn_sites[0][:2], config=f"{FEW_STEPS},method=joint") == 0
    (task,) = results(tmp_path)["tasks"]
    assert len(task["scores"]) == 2
    assert saved_state(tmp_path)["params/classifier/kernel"].shape == (32, 16)


def test_adding_a_site_equals_the_unbroken_run_with_no_old_photos(
    tmp_path, tiny_run, sites, capsys
):
    first, second = tmp_path / "first", tmp_path / "second"
    assert train(first, sites[:1]) == 0
    for photo in photos_of(sites[0], "train"):
        photo.unlink()
    before = contents(first)
    add = ("train", "--from", first, "--data", sites[1])
    assert cmlreid(*add, "--rescore", sites[0], "--workdir", second) == 0
    assert contents(first) == before
    np.testing.assert_equal(saved_state(second), saved_state(tiny_run))
    old, name = results(first)["tasks"][0]["scores"], sites[0].name
    assert results(second)["before"][name] == old[name]
    assert results(second)["tasks"][1]["forgetting"] == results(tiny_run)["tasks"][1]["forgetting"]

    shutil.rmtree(sites[0])
    shutil.rmtree(first)
    capsys.readouterr()
    assert (
        cmlreid("train", "--from", second, "--data", sites[2], "--workdir", tmp_path / "third") == 0
    )
    assert "not re-scored" in capsys.readouterr().out
    assert list(results(tmp_path / "third")["tasks"][2]["scores"]) == [sites[2].name]


@pytest.mark.parametrize(
    ("site", "more", "message"),
    [
        (2, ["--config.model.height=64"], "model.height is 32 there"),
        (2, ["--config.method=sft"], "method is 'cmlreid' there"),
        (0, [], "--rescore"),
    ],
)
def test_what_cannot_continue_a_run(tmp_path, tiny_run, drawn_sites, capsys, site, more, message):
    data = ("--data", drawn_sites[0][site])
    assert cmlreid("train", "--from", tiny_run, *data, "--workdir", tmp_path, *more) == 2
    assert message in capsys.readouterr().err


def test_fusion_blends_the_old_encoder_with_the_new(tmp_path, tiny_run, drawn_sites):
    config = f"{FEW_STEPS},retention.fusion=0.25"
    assert train(tmp_path, drawn_sites[0][:2], config=config) == 0
    old, new, fused = encoder(tiny_run, 1), encoder(tiny_run, 2), encoder(tmp_path)
    for path in old:
        np.testing.assert_allclose(fused[path], 0.25 * old[path] + 0.75 * new[path], atol=1e-6)
    assert saved_state(tmp_path).keys() == saved_state(tiny_run).keys()


def test_no_checkpoint_grows_with_the_photos_or_holds_pixels(tmp_path, tiny_run, sites):
    manifest = sites[1] / "manifest.csv"
    dropped = {str(path.relative_to(sites[1])) for path in photos_of(sites[1], "train")[::4]}
    lines = manifest.read_text().splitlines(keepends=True)
    manifest.write_text("".join(line for line in lines if line.split(",")[0] not in dropped))
    assert train(tmp_path / "run", sites[:2]) == 0
    fewer, more = saved_state(tmp_path / "run"), saved_state(tiny_run)
    assert {k: v.shape for k, v in fewer.items()} == {k: v.shape for k, v in more.items()}
    assert not any(leaf.dtype == np.uint8 or leaf.ndim > 3 for leaf in more.values())


def test_an_override_may_hold_spaces(tmp_path, drawn_sites, capsys):
    assert train(tmp_path, drawn_sites[0][:1], f"--config.casp.phrase={'long ' * 80}") == 2
    assert "casp.phrase has 80 tokens" in capsys.readouterr().err


def test_a_resumed_run_needs_no_photo_that_it_would_only_score(
    tmp_path, tiny_run, drawn_sites, sites, capsys
):
    workdir = shutil.copytree(tiny_run, tmp_path / "run")
    stopped = results(workdir)
    del stopped["tasks"][1]
    (workdir / "results.json").write_text(json.dumps(stopped))
    (backup := workdir / "state/backup").mkdir()
    photos_of(sites[0], "query")[0].unlink()
    assert train(workdir, sites[:2], "--unseen", tmp_path / drawn_sites[1][0].name) == 0
    assert list(results(workdir)["tasks"][1]["scores"]) == [sites[1].name]
    assert capsys.readouterr().err.count("not re-scored") == 2 and backup.exists()


def test_erased_test_people_do_not_pass_for_forgetting(tmp_path, tiny_run, sites, capsys):
    manifest = sites[0] / "manifest.csv"
    rows = list(csv.reader(manifest.read_text().splitlines()))
    erased = sorted({row[1] for row in rows if row[-1] == "query"})[:4]
    manifest.write_text("".join(",".join(row) + "\n" for row in rows if row[1] not in erased))
    add = ("train", "--data", sites[2], "--workdir", tmp_path / "run", "--rescore", sites[0])
    still = "--config.encoder.schedule.max_steps=1"
    assert cmlreid(*add, "--from", tiny_run, still) == 0
    run, name = results(tmp_path / "run"), sites[0].name
    assert run["sites"][0]["query"]["people"] == 2 and name not in run["tasks"][0]["scores"]
    drop = run["before"][name]["mAP"] - run["tasks"][2]["scores"][name]["mAP"]
    assert run["tasks"][2]["forgetting"]["sites"][name]["mAP"] == pytest.approx(drop)
    assert "encoder.schedule.max_steps is 1" in capsys.readouterr().err

    assert cmlreid(*add, sites[1], "--from", tiny_run, still) == 2
    assert f"began without '{sites[1].name}'" in capsys.readouterr().err

    other = shutil.copytree(tiny_run, tmp_path / "other")
    changed = results(other)
    changed["tasks"][0]["seconds"] += 1
    (other / "results.json").write_text(json.dumps(changed))
    assert cmlreid(*add, "--from", other, still) == 2
    assert "it was started with --from" in capsys.readouterr().err
