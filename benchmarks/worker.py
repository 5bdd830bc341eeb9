"""One part of one side, in a process of its own, which works only when it is told to."""

import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.workload import Workload


class Worker:
    """Starts to prepare at once. `target` names a function from a `Workload` to a `Part`."""

    def __init__(self, target: str, work: Workload) -> None:
        self.connection, theirs = Pipe()
        self.started = time.monotonic()
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                __name__,
                target,
                json.dumps(asdict(work)),
                str(theirs.fileno()),
            ],
            cwd=Path(__file__).parent.parent,
            env={
                **os.environ,
                "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The other sides need memory too.
                "XDG_CACHE_HOME": tempfile.mkdtemp(dir=work.scratch),  # XLA compiles afresh.
            },
            stdout=sys.stderr.fileno(),
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        theirs.close()

    def prepared(self, limit: float) -> dict[str, Any]:
        return self._receive(self.started + limit) or {}

    def results(self, limit: float) -> Iterator[dict[str, Any]]:
        with suppress(OSError):  # `_receive` reports a process that has died.
            self.connection.send_bytes(b"go")
        while (result := self._receive(time.monotonic() + limit)) is not None:
            yield result
            if "error" in result:
                return

    def close(self) -> None:
        """Its loaders and compilers go with it."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.connection.close()

    def _receive(self, deadline: float) -> dict[str, Any] | None:
        try:
            if self.connection.poll(max(deadline - time.monotonic(), 0)):
                return json.loads(self.connection.recv_bytes())
            return {"error": "It ran out of time. Raise --limit."}
        except (EOFError, OSError):
            self.close()
            return {"error": f"Its process died with status {self.process.returncode}."}


def serve(target: str, work: Workload, connection: Connection) -> None:
    def send(message: dict[str, Any] | None) -> None:
        connection.send_bytes(json.dumps(message).encode())

    try:
        started = time.perf_counter()
        part = pkgutil.resolve_name(f"benchmarks.{target}")(work)
        send({**next(part), "seconds_to_prepare": time.perf_counter() - started})
        connection.recv_bytes()
        for result in part:
            send(result)
        send(None)
    except Exception:
        send({"error": traceback.format_exc()})


if __name__ == "__main__":
    serve(sys.argv[1], Workload(**json.loads(sys.argv[2])), Connection(int(sys.argv[3])))
