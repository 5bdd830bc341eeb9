import csv
import shutil
import signal
from pathlib import Path

import pytest

from cmlreid_jax.config.load import load_settings
from cmlreid_jax.errors import Interrupted
from cmlreid_jax.experiments import run
from cmlreid_jax.experiments.admission import admit
from cmlreid_jax.experiments.jobs import TABLES, expand
from cmlreid_jax.workdir.layout import Workdir
from tests.support import cmlreid

PAPER = load_settings("paper")


@pytest.fixture
def sweep(tmp_path, drawn_sites):
    def call(*arguments, sites=drawn_sites[0]):
        common = ["--config", "tiny", "--workdir", tmp_path / "runs", "--data", *sites]
        return cmlreid("sweep", *arguments, *common, "--seeds", 0)

    return call


@pytest.fixture
def trained(monkeypatch):
    """Stands in for training: it records the run as finished, and lists the runs that it saw."""
    names = []

    def train(plan):
        workdir = Workdir(plan.request.workdir)
        workdir.write_description(admit(plan, workdir, 0).description)
        workdir.write_results({"tasks": [{}], "planned_tasks": 1})
        names.append(workdir.path.name)

    monkeypatch.setattr(run, "train", train)
    return names


def test_each_distinct_config_is_one_job_whichever_table_asks():
    everything = {job.name: job.settings for job in expand(["all"], PAPER, [0])}
    # 7 methods, 5 more orders of 2 methods, 5 ablations, and 4 more values of each of 2 fields.
    assert len(everything) == len(set(everything.values())) == 30
    for table in TABLES:
        assert all(everything[job.name] == job.settings for job in expand([table], PAPER, [0]))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("sft_order-4_seed-2", "method=sft,order=4,seed=2"),
        ("cmlreid_no-context_order-1_seed-0", "ablation=no-context"),
        ("cmlreid_lambda-1_order-1_seed-1", "lambda=1,seed=1"),
        ("cmlreid_beta-0.0001_order-1_seed-0", "beta=0.0001"),
    ],
)
def test_a_job_is_the_run_that_train_would_make(name, arguments):
    jobs = {job.name: job for job in expand(["all"], PAPER)}
    assert jobs[name].settings == load_settings(f"paper:{arguments}")


def test_more_seeds_renumber_nothing():
    assert expand(["all"], PAPER, [0, 1, 1])[:30] == expand(["all"], PAPER, [0])


def test_a_configs_order_and_overrides_pass_through():
    settings = load_settings("paper:order=2,method=lwf", ["--config.batch.people=8"])
    (job,) = expand(["Figure3"], settings, [0])
    assert (job.name, job.settings.batch.people) == ("cmlreid_order-2_seed-0", 8)


def test_own_sites_stand_for_the_papers():
    jobs = expand(["2"], PAPER, [0], list(map(Path, "MLSP")))
    orders = ["".join(map(str, job.data)) for job in jobs if job.settings.method == "sft"]
    assert orders == ["MLSP", "LMPS", "MPSL", "PSLM", "MSLP", "LPMS"]


def test_count_and_dry_run_write_nothing(sweep, tmp_path, capsys):
    assert cmlreid("sweep", "all", "--count") == 0
    assert capsys.readouterr().out == "90\n"
    assert sweep("6", "--dry-run") == 0
    assert capsys.readouterr().out.split()[:3] == ["0", "new", "cmlreid_lambda-0.1_order-1_seed-0"]
    assert not (tmp_path / "runs").exists()


def test_finished_jobs_are_skipped_and_keep_their_numbers(sweep, trained, tmp_path):
    assert sweep("6", "--job", 2) == sweep("6", "--job", 2) == sweep("4") == 0
    assert trained == ["cmlreid_order-1_seed-0"]
    assert sweep("6", "--job", 3) == 0
    assert trained[1:] == ["cmlreid_lambda-0.7_order-1_seed-0"]
    (tmp_path / "runs" / trained[1] / "results.json").unlink()
    assert sweep("6") == 0
    assert [name.split("_")[1][7:] for name in trained[2:]] == ["0.1", "0.3", "0.7", "1"]


def test_a_folder_of_another_run_is_refused_before_any_job(
    sweep, trained, drawn_sites, tmp_path, capsys
):
    assert sweep("4") == 0
    assert sweep("6", "--config.weight_decay=0") == 2
    assert "weight_decay is 0.0001 there" in capsys.readouterr().err
    assert sweep("6", sites=drawn_sites[0][::-1]) == 2
    assert "holds a different run" in capsys.readouterr().err
    moved = [shutil.copytree(site, tmp_path / site.name) for site in drawn_sites[0]]
    assert sweep("4", sites=moved) == 0
    assert len(trained) == 1


def test_turning_a_switch_off_changes_only_the_methods_that_use_it(sweep, trained, capsys):
    assert sweep("1") == 0
    off = "--config.retention.fusion_by_state=false"
    assert sweep("4", off) == 0
    assert len(trained) == len(set(trained)) == 7
    assert sweep("1", off) == 2
    assert "cmlreid-plus_order-1_seed-0 holds a run of another config" in capsys.readouterr().err


def test_an_interrupted_job_ends_the_sweep(sweep, monkeypatch):
    plans = []

    def train(plan):
        plans.append(plan)
        raise Interrupted("Stopped.")

    monkeypatch.setattr(run, "train", train)
    assert (sweep("1"), len(plans)) == (75, 1)


def test_a_signal_between_jobs_ends_the_sweep(sweep, monkeypatch, capsys):
    monkeypatch.setattr(run, "train", lambda plan: signal.raise_signal(signal.SIGUSR1))
    assert sweep("1") == 75
    assert "Stopped before job 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["8"], "cmlreid study"),
        (["9"], "no table '9'"),
        (["1"], "Give --workdir"),
        (["1", "--job", 21], "from 0 to 20"),
        (["1", "--job", -1], "from 0 to 20"),
        (["1", "--seeds", -1], "'seed' is -1"),
        (["1", "--config", "tiny"], "--data"),
        (["2", "--data", "a", "b"], "four sites"),
        (["unseen", "--data", "a"], "--unseen"),
    ],
)
def test_bad_input_gets_one_message(arguments, message, capsys):
    assert cmlreid("sweep", *arguments) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_sweep_and_report_give_every_table_and_figure(sweep, drawn_sites, tmp_path):
    steps = ["--config.encoder.schedule.max_steps=2", "--config.casp.schedule.max_steps=2"]
    assert sweep("all", "--unseen", *drawn_sites[1], *steps) == 0
    out = tmp_path / "report"
    assert cmlreid("report", tmp_path / "runs", "--out", out) == 0

    # Rows that have every figure. Nobody at a drawn CC site keeps one outfit, so no photo is
    # ambiguous; and joint has no earlier task to forget.
    complete = {
        **{f"table-{n}": rows for n, rows in enumerate([6, 6, 6, 2, 4, 5, 5], 1)},
        **{"figure-3": 2, "figure-4": 2, "unseen": 7},
    }
    for name, count in complete.items():
        with (out / f"{name}.csv").open(encoding="utf-8-sig") as file:
            rows = [
                [v for k, v in r.items() if not k.endswith(" sd")] for r in csv.DictReader(file)
            ]
        assert sum(map(all, rows)) == count, name
        assert (out / f"{name}.tex").exists()
    for name in ("figure-3", "figure-4", "forgetting-curves", "heat-map"):
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert not list(out.glob("setup-*"))
    assert "(published)" not in (out / "report.md").read_text(encoding="utf-8")
