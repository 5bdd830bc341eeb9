"""Requests to stop, from the scheduler or the keyboard, turned into a flag."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cmlreid_jax.errors import Interrupted

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
_open: list[threading.Event] = []


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The event is set by any of the signals. A second Ctrl-C stops at once.

    Nested calls share one event, so a signal at the very end of one run still stops a sweep.
    """
    requested = _open[-1] if _open else threading.Event()

    def handle(number: int, frame: object) -> None:
        requested.set()
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    _open.append(requested)
    try:
        with _handling(handle):
            yield requested
    finally:
        _open.pop()


@contextmanager
def stopping_at_once(requested: threading.Event) -> Iterator[None]:
    """For long work that leaves nothing to save: any of the signals raises `Interrupted`."""

    def handle(number: int, frame: object) -> None:
        requested.set()
        raise KeyboardInterrupt  # Unlike `Interrupted`, it passes every `except Exception`.

    try:
        with _handling(handle):
            if requested.is_set():
                raise KeyboardInterrupt
            yield
    except KeyboardInterrupt:
        raise Interrupted("Stopped before training. The same command continues.") from None


@contextmanager
def _handling(handle: Callable[[int, object], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in STOP_SIGNALS if in_main_thread}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
