"""Finds out before the work, not after it, that its result cannot be written."""

import os
import tempfile
from pathlib import Path

from cmlreid_jax.errors import InputError


def require_writable(path: Path) -> None:
    """Creates nothing. Missing folders are fine, if they can be made."""
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (Path.exists can raise)
        raise InputError(f"{path} is a folder or a device. Give the name of a file.")
    try:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
