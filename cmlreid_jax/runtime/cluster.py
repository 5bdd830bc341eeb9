"""Joining several hosts into one job, the little that they must agree on, and ending together.

A host that waits in a collective for one that has failed cannot be woken, so no exception can end
it. Hosts therefore leave word in the coordinator's key-value store, and a thread on each ends
its process.
"""

import atexit
import itertools
import os
import signal
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np
from jax.errors import JaxRuntimeError
from jax.experimental import multihost_utils

from cmlreid_jax.errors import EXPECTED, InputError, exit_status, first_line
from cmlreid_jax.files import write_text
from cmlreid_jax.runtime.hardware import configure_jax
from cmlreid_jax.runtime.mesh import make_mesh, place_rows, split_along

HEARTBEAT_TIMEOUT_SECONDS = 60
JOINING_TIMEOUTS = 5  # Hosts start at different times, and import from a busy file system.
JAX_TIMEOUTS = 3  # JAX's own check aborts with a C++ stack, so it comes second.
_POLL_SECONDS = 0.2
_LAST_WORD_SECONDS = 3
_CONTINUE = "A run continues from its last checkpoint with the same command."

_watch: "_Watch | None" = None  # None unless there are several hosts


def start() -> None:
    """Sets JAX up, and joins a cluster if the launcher asked for one. Nothing is guessed."""
    global _watch
    configure_jax()
    coordinator = os.environ.get("CMLREID_COORDINATOR")
    if not coordinator or jax.distributed.is_initialized():
        return
    timeout = _number("CMLREID_HEARTBEAT_SECONDS", 1, HEARTBEAT_TIMEOUT_SECONDS)
    membership = {} if coordinator == "tpu" else _membership(coordinator)
    # JAX's own pre-emption service would take SIGTERM away from the training loop.
    jax.config.update("jax_enable_preemption_service", False)
    with _joining(coordinator, JOINING_TIMEOUTS * timeout):
        jax.distributed.initialize(
            **membership,
            initialization_timeout=2 * JOINING_TIMEOUTS * timeout,
            heartbeat_timeout_seconds=JAX_TIMEOUTS * timeout,
            shutdown_timeout_seconds=timeout,
        )
        if jax.process_count() > 1:
            _connect()
            _watch = _Watch(timeout)


def is_leader() -> bool:
    return jax.process_index() == 0


def say(line: str) -> None:
    """On host 0's standard error."""
    if is_leader():
        print(line, file=sys.stderr, flush=True)


def any_host(flag: bool) -> bool:
    if jax.process_count() == 1:
        return flag
    return bool(multihost_utils.process_allgather(np.int32(flag)).any())


def from_leader(text: str) -> str:
    """Host 0's `text`. The others wait for it with no time limit, and still take signals."""
    return _watch.from_leader(text) if _watch else text


def on_leader(action: Callable[[], object]) -> None:
    """Runs `action` on host 0 while the others wait. If it fails, they all stop."""
    with together():
        any_host(False)  # No host is still reading what `action` may change.
        if is_leader():
            action()
        from_leader("done")


def require_shared(folder: Path) -> None:
    """Each host writes part of a checkpoint, so on disks of their own none could be restored."""
    if _watch is None:
        return
    token, path = from_leader(uuid.uuid4().hex), folder / ".hosts"
    on_leader(lambda: write_text(path, token))
    deadline = time.monotonic() + _watch.timeout  # NFS may take a while to show a new file.
    while not (path.exists() and path.read_text() == token):
        if time.monotonic() > deadline:
            raise InputError(
                f"This host cannot see what host 0 writes in {folder}. Put it on a file system "
                "that all hosts share."
            )
        time.sleep(_POLL_SECONDS)
    on_leader(path.unlink)


@contextmanager
def together() -> Iterator[None]:
    """With several hosts, an error on one ends every process with its message and exit status."""
    try:
        yield
    except BaseException as error:
        if _watch is None:
            raise
        if "gloo" in f"{error} {error.__cause__}".lower() and not isinstance(error, InputError):
            cause = first_line(error.__cause__ or error)
            _watch.end(1, f"Another host has died or cannot be reached. {_CONTINUE}\n({cause})")
        if not isinstance(error, EXPECTED):
            traceback.print_exc()
        _watch.end(exit_status(error), str(error) or type(error).__name__)


class _Watch:
    """Sends this host's pulse and looks out for the job's end. Host 0 also reads the pulses."""

    def __init__(self, timeout: int) -> None:
        from jax._src.distributed import global_state  # The store has no public name.

        self.store: Any = global_state.client
        self.holds_store = global_state.service is not None
        self.host, self.timeout = jax.process_index(), timeout
        self.messages = itertools.count()
        self.heard: dict[str, tuple[str, float]] = {}  # each host's last pulse, and when it came
        self.ending, self.closed = threading.Lock(), threading.Event()
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()
        atexit.register(self._close)  # Runs before JAX's own, which was registered earlier.

    def from_leader(self, text: str) -> str:
        key = f"cmlreid/message/{next(self.messages)}"
        if self.host == 0:
            self.store.key_value_set(key, text)
        while True:
            with suppress(JaxRuntimeError):  # not there yet
                return str(self.store.blocking_key_value_get(key, int(1000 * _POLL_SECONDS)))

    def end(self, status: int, message: str) -> NoReturn:
        """The first host to call this decides the outcome. Only it prints the whole message."""
        self.ending.acquire()
        try:
            summary = message.splitlines()[0].removesuffix(":")
            try:
                self.store.key_value_set("cmlreid/end/first", f"{status} {self.host} {summary}")
            except JaxRuntimeError:
                first, host, summary = self._read("end")["first"].split(" ", 2)
                status, message = int(first), f"Host {host} ended the job: {summary}"
            self.closed.set()
            _complain(message)
            self.store.key_value_delete(f"cmlreid/pulse/{self.host}")
            if self.holds_store:  # JAX aborts any host that outlives the store.
                deadline = time.monotonic() + _LAST_WORD_SECONDS
                while self._read("pulse") and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
                time.sleep(2 * _POLL_SECONDS)
        finally:
            os._exit(status)

    def _run(self) -> None:
        for beat in itertools.count():
            # If the store's connection is closed, JAX itself ends the process at once.
            with suppress(JaxRuntimeError):
                with _within(self.timeout, self._silence("0")):
                    self.store.key_value_set(f"cmlreid/pulse/{self.host}", str(beat), True)
                    ended, pulses = self._read("end"), self._read("pulse") if self.host == 0 else {}
                if ended:
                    self.end(1, "Another host has stopped.")
                self._check(pulses)
            if self.closed.wait(_POLL_SECONDS):
                return

    def _check(self, pulses: dict[str, str]) -> None:
        for host, pulse in pulses.items():
            if host not in self.heard or self.heard[host][0] != pulse:
                self.heard[host] = pulse, time.monotonic()
            elif time.monotonic() - self.heard[host][1] > self.timeout:
                self.end(1, self._silence(host))

    def _silence(self, host: str) -> str:
        return f"Host {host} has been silent for {self.timeout} s. {_CONTINUE}"

    def _read(self, folder: str) -> dict[str, str]:
        entries = self.store.key_value_dir_get(f"cmlreid/{folder}")
        return {key.rpartition("/")[2]: value for key, value in entries}

    def _close(self) -> None:
        self.closed.set()
        self.thread.join()
        self.store.key_value_delete(f"cmlreid/pulse/{self.host}")


def _membership(coordinator: str) -> dict[str, Any]:
    name, _, port = coordinator.rpartition(":")
    if not name or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"CMLREID_COORDINATOR is '{coordinator}'. Give HOST:PORT, or tpu.")
    count, rank = _number("CMLREID_PROCESSES", 1), _number("CMLREID_PROCESS_ID", 0)
    if rank >= count:
        raise InputError(f"CMLREID_PROCESS_ID is {rank}; it must be from 0 to {count - 1}.")
    on_loopback = name in ("127.0.0.1", "localhost")
    if on_loopback:
        _keep_gloo_on_loopback()
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator if on_loopback else None,
        "num_processes": count,
        "process_id": rank,
        "cluster_detection_method": "deactivate",
    }


@contextmanager
def _joining(coordinator: str, seconds: int) -> Iterator[None]:
    late = (
        f"Not every host joined {coordinator} within {seconds} s. See the others' logs, and "
        "check that they can reach that address."
    )
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler would wait.
    try:
        with _within(seconds, late):
            yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def _within(seconds: int, message: str) -> Iterator[None]:
    """Ends the process if the block takes longer. JAX waits in C++, which no exception reaches."""

    def give_up() -> None:
        _complain(message)
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _connect() -> None:
    """A group of devices connects at its first collective, and Gloo allows that only 30 s.

    So both groups, one device of each host and all the devices, do it before compiling can put
    the hosts out of step. Gloo greets its peers on standard output, which would spoil --json.
    """
    sys.stdout.flush()
    original, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    try:
        any_host(False)
        mesh = make_mesh()
        place_rows(np.zeros(mesh.size, np.int32), split_along(mesh)).sum().block_until_ready()
    finally:
        os.dup2(original, 1)
        os.close(original)
        os.close(nowhere)


def _complain(message: str) -> None:
    sys.stdout.flush()
    print(f"\ncmlreid: {message}", file=sys.stderr, flush=True)  # A bar may be on this line.


def _number(variable: str, least: int, default: int | None = None) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal() or int(text) < least:
        raise InputError(
            f"With CMLREID_COORDINATOR set, {variable} must be a whole number, at least {least}."
        )
    return int(text)


def _keep_gloo_on_loopback() -> None:
    """The CPU collectives open their own sockets, and JAX has no public setting for where."""
    from jax._src.lib import _jax

    make = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = lambda *args, **kwargs: make(  # type: ignore[assignment]
        *args, **{**kwargs, "hostname": "127.0.0.1"}
    )
