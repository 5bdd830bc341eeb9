"""Finds the photo files that a user names, and checks them before the slow work. No JAX."""

import hashlib
import os
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

import numpy as np

from cmlreid_jax.datasets.images import IMAGE_SUFFIXES, list_images, open_image, read_file
from cmlreid_jax.datasets.listing import some_of
from cmlreid_jax.datasets.reading import map_rows
from cmlreid_jax.errors import InputError

Place = str | os.PathLike[str]  # a file, or a folder of them
Places = Place | Iterable[Place]


def as_paths(places: Places) -> list[Path]:
    listed = [places] if isinstance(places, str | os.PathLike) else list(places)
    if "" in listed:  # An unset shell variable would otherwise mean the whole current folder.
        raise InputError("A path is empty. Write . for the current folder.")
    return [Path(place) for place in listed]


def photos_in(folder: Path) -> list[str]:
    """The photos below `folder`, sorted and relative to it. There is at least one."""
    if not (names := list_images(folder)):
        raise InputError(f"{folder} holds no photo ({', '.join(IMAGE_SUFFIXES)}). Check the path.")
    return names


def photo_files(places: Places) -> list[Path]:
    """Each file, and the photos below each folder, in order."""
    files = []
    for path in as_paths(places):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        files += [path / name for name in photos_in(path)] if path.is_dir() else [path]
    return files


def checked_digests(files: Sequence[Place], sound: Container[bytes] = ()) -> list[bytes]:
    """A hash of each file's bytes. One error names the files that are not usable photos.

    A file whose hash is in `sound` is not decoded again.
    """
    faults: dict[int, str] = {}

    def digest_of(row: int) -> bytes:
        try:
            encoded = read_file(Path(files[row]))
            digest = hashlib.sha256(encoded).hexdigest()[:32].encode()
            if digest not in sound:
                open_image(encoded, os.fspath(files[row]), thumbnail=True)
        except InputError as error:
            faults[row] = str(error)
            return b""
        return digest

    digests = list(map_rows(digest_of, np.arange(len(files)), "Checking photos"))
    if faults:
        first, *rest = sorted(faults)
        others = some_of([os.fspath(files[row]) for row in rest], 20)
        raise InputError(faults[first] + (f"\nAlso unusable: {others}." if rest else ""))
    return digests
