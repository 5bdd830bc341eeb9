"""The scripts of launch/. Slurm's and Google's commands are stand-ins that run things here."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cluster.jobs import PATIENCE_SECONDS
from tests.support import cmlreid

pytestmark = pytest.mark.slow

LAUNCH = Path(__file__).parents[2] / "launch"
AWKWARD = ["a b", "it's", '"$HOME"', "*", "`id`;x", "", "--config.casp.phrase=é\nb"]
# Prints what it was given, then exits with its entry of STATUSES, or waits for a signal.
FAKE_CMLREID = """
import json, os, signal, sys
given = {k: v for k, v in os.environ.items() if k.startswith(("CMLREID_", "JAX_LOCAL"))}
status = os.environ.get("STATUSES", "0 0").split()[int(given.get("CMLREID_PROCESS_ID", 0))]
if status == "saves":
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: os._exit(75))
text = "3" if "--count" in sys.argv else json.dumps({"arguments": sys.argv[1:], **given})
os.write(1, f"{text}\\n".encode())
sys.exit(int(status)) if status.isdecimal() else signal.pause()
"""
FAKE_TOOLS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; SLURM_PROCID=1 SLURM_LOCALID=0 exec "$@"',
    "squeue": 'echo "${STATE:-RUNNING}"',
    "scontrol": 'if [[ $1 == show ]]; then printf "node-a\\nnode-b\\n"; else echo "ran $*" >&2; fi',
    "sbatch": 'echo "ran $1 $2" >&2; SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=2 exec "${@:3}"',
    # The login shell that it asks for sets PATH anew, and then reads this HOME's profile.
    "gcloud": 'exec bash -c "${8#--command=}"',
}


@pytest.fixture
def launch(tmp_path):
    for name, script in FAKE_TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
    (tmp_path / "cmlreid").write_text(f"#!{sys.executable} -S{FAKE_CMLREID}")
    for tool in tmp_path.iterdir():
        tool.chmod(0o755)
    (tmp_path / "cmlreid_jax.py").write_text(FAKE_CMLREID)  # for `python -m`, run from here
    (tmp_path / ".bash_profile").write_text("PATH=$HOME:$PATH\n")
    base = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    base |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS": "2"}
    base |= {"SLURM_JOB_NODELIST": "node-[a-b]", "CUDA_VISIBLE_DEVICES": ""}

    def start(script, *arguments, **variables):
        shell = [sys.executable] if script.endswith(".py") else ["bash"]
        return subprocess.Popen(
            [*shell, LAUNCH / script, *arguments],
            cwd=tmp_path,
            env=base | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process):
    """(the exit status, what each fake cmlreid was given, standard error)."""
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    return process.returncode, [json.loads(line) for line in output.splitlines()], errors


def test_local_processes_embed_as_one_does(unbroken, drawn_sites, tmp_path):
    arguments = ["embed", unbroken, drawn_sites[1][0], "--out"]
    launched = [sys.executable, LAUNCH / "local.py", "2", *arguments, tmp_path / "t w o.npz"]
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run(launched, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 1
    assert cmlreid(*arguments, tmp_path / "one.npz") == 0
    one, two = np.load(tmp_path / "one.npz"), np.load(tmp_path / "t w o.npz")
    assert list(two["paths"]) == list(one["paths"])
    np.testing.assert_allclose(two["embeddings"], one["embeddings"], atol=1e-5)


def test_local_processes_get_their_own_gpus_and_the_arguments_intact(launch):
    status, given, _ = finish(launch("local.py", "2", *AWKWARD, CUDA_VISIBLE_DEVICES="4,5,6,7"))
    assert status == 0
    assert [process["arguments"] for process in given] == [AWKWARD, AWKWARD]
    shares = {process["CMLREID_PROCESS_ID"]: process["JAX_LOCAL_DEVICE_IDS"] for process in given}
    assert shares == {"0": "0,1", "1": "2,3"}
    status, _, errors = finish(launch("local.py", "2", "train", CUDA_VISIBLE_DEVICES="0,1,2"))
    assert status == 2 and "3 GPUs" in errors


@pytest.mark.parametrize(("statuses", "expected"), [("1 2", 2), ("0 1", 1), ("75 75", 75)])
def test_the_local_launcher_returns_the_cause(statuses, expected, launch):
    assert finish(launch("local.py", "2", "train", STATUSES=statuses))[0] == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_the_local_launcher_forwards_a_stop(number, launch):
    process = launch("local.py", "2", "train", STATUSES="saves starting")
    assert process.stdout.readline() and process.stdout.readline()
    process.send_signal(number)
    assert finish(process)[0] == 75


def test_a_slurm_task_is_told_how_to_join(launch):
    assert finish(launch("slurm.sbatch", *AWKWARD))[:2] == (
        0,
        [
            {
                "arguments": AWKWARD,
                "CMLREID_COORDINATOR": "node-a:20007",
                "CMLREID_PROCESSES": "2",
                "CMLREID_PROCESS_ID": "1",
            }
        ],
    )


@pytest.mark.parametrize(
    ("variables", "expected", "requeued"),
    [
        ({"STATUSES": "- 75"}, 75, True),
        ({"STATUSES": "- 75", "STATE": "COMPLETING"}, 75, False),
        ({"STATUSES": "- 75", "SLURM_RESTART_COUNT": "100"}, 75, False),
        ({"STATUSES": "- 1"}, 1, False),
        ({"STATUSES": "- 2"}, 2, False),
    ],
)
def test_slurm_requeues_only_an_unfinished_job(variables, expected, requeued, launch):
    status, _, errors = finish(launch("slurm.sbatch", "train", **variables))
    assert (status, "ran requeue 7" in errors) == (expected, requeued)


@pytest.mark.parametrize("task", ["saves", "starting"])
def test_slurms_warning_requeues_the_job(task, launch):
    process = launch("slurm.sbatch", "train", STATUSES=f"- {task}")
    assert process.stdout.readline()
    process.send_signal(signal.SIGUSR1)
    assert "ran requeue 7" in finish(process)[2]


def test_a_sweep_becomes_an_array_whose_jobs_requeue_singly(launch):
    process = launch("slurm_sweep.sh", *AWKWARD, "--", "--time=9", STATUSES="0 75")
    _, (given,), errors = finish(process)
    assert given["arguments"] == ["sweep", *AWKWARD, "--job", "2"]
    assert "ran --array=0-2 --time=9" in errors and "ran requeue 7_2" in errors


def test_arguments_reach_a_tpu_worker_intact(launch):
    _, given, _ = finish(launch("tpu.sh", "name", "zone", *AWKWARD))
    assert given == [{"arguments": AWKWARD, "CMLREID_COORDINATOR": "tpu"}]
