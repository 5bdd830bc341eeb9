#!/usr/bin/env python3
"""Runs one cmlreid command as several processes on this machine.

    python launch/local.py 2 train --config tiny --data SITE... --workdir runs/tiny

GPUs are shared out evenly. The exit status is the job's; docs/cluster.md lists them.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
GRACE_SECONDS = 10  # for the others to report, once one process has failed
UNFINISHED = 75


def visible_gpus() -> list[str]:
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in chosen.split(",") if name not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True)
    return listing.stdout.split() if listing.returncode == 0 else []


def environments(count: int, gpus: list[str]) -> list[dict[str, str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    share = len(gpus) // count
    shared = {
        **os.environ,
        "CMLREID_COORDINATOR": f"127.0.0.1:{port}",
        "CMLREID_PROCESSES": str(count),
        # Every process sees all the GPUs, so that NCCL can link them directly, and uses its own.
        **({"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}),
    }
    ranks = []
    for rank in range(count):
        own = ",".join(map(str, range(rank * share, (rank + 1) * share)))
        devices = {"JAX_LOCAL_DEVICE_IDS": own} if gpus else {}
        ranks.append({**shared, **devices, "CMLREID_PROCESS_ID": str(rank)})
    return ranks


def supervise(command: list[str], ranks: list[dict[str, str]]) -> int:
    requests: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, frame: requests.append(number))
    processes = [subprocess.Popen(command, env=environment) for environment in ranks]
    forwarded, deadline = False, float("inf")
    while None in (statuses := [process.poll() for process in processes]):
        if any(statuses):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        if time.monotonic() > deadline:
            for process in processes:
                process.kill()
        elif requests and not forwarded:
            # A terminal has sent them its Ctrl-C already, and a second would stop them unsaved.
            forwarded = True
            for process in processes:
                process.terminate()
        time.sleep(0.1)
    return job_status([process.returncode for process in processes])


def job_status(statuses: list[int]) -> int:
    """The cause, and not what followed from it. A negative status is the signal that killed."""
    # A process that is still starting dies of a stop signal, with nothing to save.
    stopped = {UNFINISHED, 128 + signal.SIGINT, *(-number for number in STOP_SIGNALS)}
    if 2 in statuses:
        return 2
    return UNFINISHED if stopped & set(statuses) else int(any(statuses))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("processes", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what would follow `cmlreid`")
    arguments = parser.parse_args()
    if arguments.processes < 1 or not arguments.command:
        parser.error("give a number of processes, at least 1, and then a cmlreid command")
    gpus = visible_gpus()
    if len(gpus) % arguments.processes:
        parser.error(
            f"{len(gpus)} GPUs cannot be shared evenly among {arguments.processes} processes; "
            "change the number, or choose GPUs with CUDA_VISIBLE_DEVICES"
        )
    command = [sys.executable, "-m", "cmlreid_jax", *arguments.command]
    return supervise(command, environments(arguments.processes, gpus))


if __name__ == "__main__":
    sys.exit(main())
