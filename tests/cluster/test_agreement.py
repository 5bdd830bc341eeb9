"""The same run on any arrangement of devices."""

import json
import re
import signal
import sys

import numpy as np
import pytest

from tests.cluster.jobs import ENCODER, PROMPTS, Job, outcome, run_on_hosts, training
from tests.support import cmlreid

pytestmark = pytest.mark.slow


def assert_agrees(path, reference):
    (arrays, tasks), (expected, expected_tasks) = outcome(path), outcome(reference)
    assert arrays.keys() == expected.keys()
    for name, array in arrays.items():
        mine, theirs = array, expected[name]
        if name.endswith("qkv/bias"):
            # Softmax ignores the keys' bias, so its gradient is rounding, which Adam scales up.
            mine, theirs = (both.reshape(3, -1)[::2] for both in (mine, theirs))
        # This kernel's gradient is hardly more than rounding, too.
        bound = 3e-4 if name == "params/casp/modulator/tokens/kernel" else 5e-5
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=bound, err_msg=name)
    for task, expected_task in zip(tasks, expected_tasks, strict=True):
        for site, scores in expected_task["scores"].items():
            assert task["scores"][site]["mAP"] == pytest.approx(scores["mAP"], abs=0.01)


def report_decoded_photos():
    from cmlreid_jax.pipeline import decoding

    decode = decoding.open_image

    def reporting(data, name):
        sys.stderr.write(f"\ndecoded {name}\n")
        return decode(data, name)

    decoding.open_image = reporting


def report_loaded_rows():
    from cmlreid_jax.pipeline.photos import TrainingPhotos

    batch = TrainingPhotos.batch

    def reporting(photos, rows):
        sys.stderr.write(f"\nloaded {rows.size}\n")
        return batch(photos, rows)

    TrainingPhotos.batch = reporting


@pytest.mark.parametrize("sharded", ["false", "true"])
def test_four_devices_agree_with_one(sharded, unbroken, drawn_sites, tmp_path):
    assert cmlreid(*training(tmp_path, drawn_sites, f"--config.shard_parameters={sharded}")) == 0
    assert outcome(tmp_path)[1][0]["hardware"]["devices"] == 4
    assert_agrees(tmp_path, unbroken)


def test_a_run_saved_sharded_on_four_devices_continues_on_one(unbroken, drawn_sites, tmp_path):
    arguments = training(tmp_path / "run", drawn_sites)
    four = Job(
        [*arguments, "--config.shard_parameters=true"], tmp_path / "4", devices=4, hold=ENCODER
    )
    four.reach(ENCODER)
    four.signal(signal.SIGUSR1)
    four.release()
    assert four.status() == 75, four.errors
    one = Job(arguments, tmp_path / "1")
    assert one.status() == 0, one.errors
    assert_agrees(tmp_path / "run", unbroken)


def test_two_hosts_stop_at_one_step_continue_and_agree_with_one(drawn_sites, tmp_path):
    """One task only: JAX caches no program for the second host, which compiles each anew."""
    arguments = training(tmp_path / "run", drawn_sites, tasks=1)
    hosts = run_on_hosts(arguments, tmp_path, hold=PROMPTS)
    for host in hosts:
        host.reach(PROMPTS)
    hosts[1].signal(signal.SIGTERM)
    for host in hosts:
        host.release()
    for host in hosts:
        assert host.status() == 75, host.errors
        assert "Stopped and saved at task 1, stage 1, step 2." in host.errors
    assert [path.name for path in tmp_path.glob("run/state/*")] == ["task-1-stage-1-step-2"]

    hosts = run_on_hosts(arguments, tmp_path, prepare=report_loaded_rows)
    arguments = training(tmp_path / "alone", drawn_sites, tasks=1)
    alone = Job(arguments, tmp_path / "log", prepare=report_loaded_rows)
    for job in (*hosts, alone):
        assert job.status() == 0, job.errors
    assert hosts[0].output == alone.output.replace("/alone/", "/run/")
    assert hosts[1].output == ""
    loaded = [sum(map(int, re.findall(r"loaded (\d+)", job.errors))) for job in (*hosts, alone)]
    assert loaded[0] == loaded[1] == loaded[2] / 2 > 0
    assert outcome(tmp_path / "run")[1][0]["hardware"]["hosts"] == 2
    assert_agrees(tmp_path / "run", tmp_path / "alone")


def test_two_hosts_evaluate_as_one_and_each_decodes_its_share(
    unbroken, drawn_sites, tmp_path, capsys
):
    arguments = ["evaluate", unbroken, "--data", drawn_sites[1][0], "--json"]
    hosts = run_on_hosts(arguments, tmp_path, prepare=report_decoded_photos)
    assert cmlreid(*arguments) == 0
    (expected,) = json.loads(capsys.readouterr().out).values()
    assert [host.status() for host in hosts] == [0, 0], hosts[0].errors + hosts[1].errors
    (scores,) = json.loads(hosts[0].output).values()
    for metric in ("mAP", "rank1", "queries"):
        assert scores[metric] == pytest.approx(expected[metric])
    assert hosts[1].output == ""
    first, second = (
        {line for line in host.errors.splitlines() if line.startswith("decoded")} for host in hosts
    )
    assert first and second and not first & second
    assert len(first | second) == 6 * 3
