"""The errors that reach a user as one message, with no traceback."""


class InputError(ValueError):
    """Bad input. The message names the file or field, and the way out. Exit status 2."""


class RunError(RuntimeError):
    """The input was sound, but the job cannot go on (a full disk, divergence). Exit status 1."""


class Interrupted(Exception):
    """The run was asked to stop, and has saved. Exit status 75: the same command continues it."""


_STATUSES = {InputError: 2, RunError: 1, OSError: 1, Interrupted: 75, KeyboardInterrupt: 130}
EXPECTED = tuple(_STATUSES)


def exit_status(error: BaseException) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 1)


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to quote in a message."""
    return (str(error).strip() or repr(error)).splitlines()[0]
