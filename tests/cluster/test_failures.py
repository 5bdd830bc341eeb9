"""Stops, second writers, failed saves and lost hosts."""

import resource
import shutil
import signal

import pytest

from cmlreid_jax.workdir.checkpoints import saved_states
from cmlreid_jax.workdir.layout import Workdir
from tests.cluster.jobs import (
    CHECKS,
    ENCODER,
    Job,
    bitwise_differences,
    host_environments,
    run_on_hosts,
    training,
)
from tests.support import cmlreid

pytestmark = pytest.mark.slow


def the_message(job):
    """All that the job said of its end, which must be one message with no traceback."""
    assert "Traceback" not in job.errors and "stack trace" not in job.errors, job.errors
    assert job.errors.count("cmlreid: ") == 1, job.errors
    return job.errors.partition("cmlreid: ")[2]


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))


def test_ctrl_c_a_second_writer_and_a_failed_save_lose_nothing(
    unbroken, drawn_sites, tmp_path, capsys
):
    arguments = training(tmp_path / "run", drawn_sites)
    job = Job(arguments, tmp_path / "log", hold=ENCODER)
    job.reach(ENCODER)
    assert cmlreid(*arguments) == 2
    assert "Another job is writing" in capsys.readouterr().err
    job.signal(signal.SIGINT)
    job.release()
    assert job.status() == 75
    assert "task 1, stage 2, step 2" in the_message(job)

    job = Job(arguments, tmp_path / "log", prepare=limit_file_size)
    assert job.status() == 1
    message = the_message(job)
    assert "task-1-stage-2-step-4" in message and "File too large" in message
    assert len(message.splitlines()) == 2
    assert [path.name for path in saved_states(Workdir(tmp_path / "run"))] == [
        "task-1-stage-2-step-2"
    ]

    assert Job(arguments, tmp_path / "log").status() == 0
    assert bitwise_differences(tmp_path / "run", unbroken) == []


@pytest.mark.parametrize("signalled", [0, 1])
def test_ctrl_c_on_either_host_does_not_wait_for_the_data_checks(signalled, drawn_sites, tmp_path):
    hosts = run_on_hosts(training(tmp_path / "run", drawn_sites), tmp_path, hold=CHECKS)
    hosts[0].reach(CHECKS)  # and is never released
    hosts[signalled].signal(signal.SIGINT)
    for host in hosts:
        assert host.status() == 75, host.errors
        assert "Stopped before training" in the_message(host)


@pytest.mark.parametrize(
    ("number", "expected"),
    [(signal.SIGKILL, "has died"), (signal.SIGSTOP, "Host 1 has been silent")],
)
def test_a_lost_host_ends_the_other(number, expected, drawn_sites, tmp_path):
    """A stopped process keeps its sockets open, as a node does that has lost power."""
    variables = {"CMLREID_HEARTBEAT_SECONDS": "4"} if number == signal.SIGSTOP else {}
    hosts = run_on_hosts(training(tmp_path / "run", drawn_sites), tmp_path, variables, hold=CHECKS)
    hosts[0].reach(CHECKS)
    hosts[1].signal(number)
    hosts[0].release()
    assert hosts[0].status() == 1, hosts[0].errors
    assert expected in the_message(hosts[0])


def test_bad_input_on_one_host_alone_ends_both_with_its_message(drawn_sites, tmp_path):
    copy = shutil.copytree(drawn_sites[0][0], tmp_path / "staged" / drawn_sites[0][0].name)
    for photo in copy.rglob("*.[jp][pn]g"):
        photo.write_bytes(b"not a photo")
    staged = ([copy, drawn_sites[0][1]], drawn_sites[1])
    hosts = [
        Job(training(tmp_path / "run", sites), tmp_path / str(rank), devices=2, environment=where)
        for rank, (sites, where) in enumerate(
            zip((drawn_sites, staged), host_environments(2), strict=True)
        )
    ]
    assert [host.status() for host in hosts] == [2, 2], hosts[0].errors + hosts[1].errors
    assert copy.name in the_message(hosts[1])
    assert the_message(hosts[0]).startswith(f"Host 1 ended the job: {the_message(hosts[1])}")


def test_hosts_with_different_configs_are_refused(drawn_sites, tmp_path):
    hosts = [
        Job(
            training(tmp_path / "run", drawn_sites, f"--config.seed={rank}"),
            tmp_path / str(rank),
            environment=environment,
        )
        for rank, environment in enumerate(host_environments(2))
    ]
    for host in hosts:
        assert host.status() == 2
        assert "config differs from host 0's" in the_message(host)
    assert not (tmp_path / "run").exists()


def test_a_host_does_not_wait_for_ever_for_the_others_to_join(drawn_sites, tmp_path):
    environment = host_environments(2, CMLREID_HEARTBEAT_SECONDS="1")[0]
    job = Job(training(tmp_path / "run", drawn_sites), tmp_path / "log", environment=environment)
    assert job.status() == 1
    assert "Not every host joined" in the_message(job)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CMLREID_COORDINATOR", "127.0.0.1"),
        ("CMLREID_PROCESSES", "two"),
        ("CMLREID_PROCESS_ID", "2"),
    ],
)
def test_a_wrong_variable_is_named(variable, value, drawn_sites, tmp_path, monkeypatch, capsys):
    for name, text in {**host_environments(2)[0], variable: value}.items():
        monkeypatch.setenv(name, text)
    assert cmlreid(*training(tmp_path / "run", drawn_sites)) == 2
    assert variable in capsys.readouterr().err
