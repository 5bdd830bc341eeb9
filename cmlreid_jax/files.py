"""Files that appear whole or not at all, locks, versioned JSON documents, and safe CSV cells."""

import fcntl
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cmlreid_jax.errors import InputError

FORMULA_STARTS = ("=", "+", "-", "@")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch file with `path`'s suffix, which takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def folder_lock(folder: Path, when_taken: Callable[[], None]) -> Iterator[None]:
    """One writer at a time. The next waits, unless its `when_taken` raises.

    The system drops the lock when its holder dies.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".lock").open("a")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            when_taken()
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            raise InputError(
                f"{folder} cannot be locked ({error.strerror}). Use a file system with "
                "flock; Lustre needs the mount option of that name."
            ) from error
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_document(path: Path, document: dict[str, Any], version: int) -> None:
    text = json.dumps({"format_version": version, **document}, indent=2, allow_nan=False)
    write_text(path, text + "\n")


def read_document(path: Path, version: int) -> dict[str, Any]:
    """Reads what `write_document` wrote, without its version; a later format is refused."""
    try:
        document = json.loads(path.read_bytes())
        found = int(document.pop("format_version"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a file that cmlreid wrote ({error!r}).") from error
    if found > version:
        raise InputError(
            f"{path} has format version {found}, and this cmlreid reads up to {version}. "
            "Upgrade cmlreid-jax."
        )
    return document


def spreadsheet_text(cell: str) -> str:
    """The apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell
