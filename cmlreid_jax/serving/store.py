"""An index's files: parts that never change, and one document that says which of them count.

A change writes new parts, replaces the document, and only then deletes the parts that it dropped.
So a reader needs no lock, and a writer that dies leaves the last whole index.
"""

import logging
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cmlreid_jax.errors import InputError
from cmlreid_jax.files import folder_lock, read_document, replacing, write_document
from cmlreid_jax.serving.source import Source

INDEX_VERSION = 1
PART_ROWS = 2**17  # 268 MB at width 512: the most that one change holds in memory
_COLUMNS = ("photos", "vectors")


@dataclass(frozen=True)
class Part:
    name: str
    photos: np.ndarray  # records of bytes: "path" as the file system spells it, and "digest"
    vectors: np.ndarray  # (photos, width) float32, of length 1

    def __len__(self) -> int:
        return len(self.photos)


@dataclass(frozen=True)
class Contents:
    source: Source
    width: int
    threshold: float | None = None
    parts: tuple[Part, ...] = ()

    def paths(self) -> Iterator[bytes]:
        for part in self.parts:
            yield from part.photos["path"].tolist()


def photo_records(paths: Sequence[bytes], digests: Sequence[bytes]) -> np.ndarray:
    kind = [("path", f"S{max(map(len, paths))}"), ("digest", "S32")]
    return np.array(list(zip(paths, digests, strict=True)), kind)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._document_path, self._parts_path = folder / "index.json", folder / "parts"
        self._mapped: dict[str, Part] = {}

    def exists(self) -> bool:
        return self._document_path.exists()

    def read(self) -> Contents:
        """The index as it is now. Parts are mapped, not loaded, and each only once."""
        while True:
            document = self._document()
            try:
                parts = tuple(
                    self._mapped.get(name) or self._map(name) for name in document["parts"]
                )
                self._mapped = {part.name: part for part in parts}
                source = Source(**document["encoder"])
                return Contents(source, document["width"], document["threshold"], parts)
            except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
                if self._document() == document:  # Otherwise a writer has just replaced a part.
                    raise InputError(
                        f"The index {self.folder} cannot be read ({error!r}). Restore it, or "
                        "delete it and add the photos again."
                    ) from error

    def require_vacant(self) -> None:
        if self.folder.is_file() or (any(self.folder.glob("[!.]*")) and not self.exists()):
            raise InputError(f"{self.folder} is not an index, and is in use. Choose a new folder.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        def announce_wait() -> None:
            logging.getLogger(__name__).warning("Waiting for a writer of %s.", self.folder)

        with folder_lock(self.folder, announce_wait):
            try:
                yield
            finally:
                self._delete_unlisted()

    def appended(
        self, parts: tuple[Part, ...], photos: np.ndarray, vectors: np.ndarray
    ) -> tuple[Part, ...]:
        """`parts` and then these rows. Small parts at the end merge, so that there stay few."""
        kept, rows = len(parts), len(photos)
        while kept and len(parts[kept - 1]) <= min(2 * rows, PART_ROWS - rows):
            kept -= 1
            rows += len(parts[kept])
        merged = self._save(
            np.concatenate([*(part.photos for part in parts[kept:]), photos]),
            np.concatenate([*(part.vectors for part in parts[kept:]), vectors]),
        )
        return (*parts[:kept], merged)

    def without(self, parts: tuple[Part, ...], paths: set[bytes]) -> tuple[Part, ...]:
        """`parts`, of which those that hold any of `paths` are written again without them."""
        if not paths:
            return parts
        result = []
        for part in parts:
            stays = np.array([path not in paths for path in part.photos["path"].tolist()])
            if stays.all():
                result.append(part)
            elif stays.any():
                result.append(self._save(part.photos[stays], part.vectors[stays]))
        return tuple(result)

    def commit(self, contents: Contents) -> None:
        document = {
            "encoder": asdict(contents.source),
            "width": contents.width,
            "threshold": contents.threshold,
            "parts": [part.name for part in contents.parts],
        }
        write_document(self._document_path, document, INDEX_VERSION)
        _flush_folder(self.folder)
        self._delete_unlisted()

    def discard(self, parts: Sequence[Part]) -> None:
        """Deletes parts that were never committed."""
        for part in parts:
            for column in _COLUMNS:
                self._file(part.name, column).unlink()

    def _document(self) -> dict[str, Any]:
        if not self.exists():
            raise InputError(
                f"{self.folder} is not an index: it has no index.json. Make one with "
                "`cmlreid index add INDEX PATH... --run RUN`."
            )
        return read_document(self._document_path, INDEX_VERSION)

    def _file(self, name: str, column: str) -> Path:
        return self._parts_path / f"{name}.{column}.npy"

    def _map(self, name: str) -> Part:
        photos, vectors = (np.load(self._file(name, column), mmap_mode="r") for column in _COLUMNS)
        if len(photos) != len(vectors):
            raise ValueError(f"part {name} has {len(photos)} photos and {len(vectors)} vectors")
        return Part(name, np.asarray(photos), np.asarray(vectors))

    def _save(self, photos: np.ndarray, vectors: np.ndarray) -> Part:
        name = uuid.uuid4().hex
        for column, array in zip(_COLUMNS, (photos, vectors), strict=True):
            with replacing(self._file(name, column)) as scratch:
                np.save(scratch, array)
        _flush_folder(self._parts_path)
        return self._map(name)

    def _delete_unlisted(self) -> None:
        """Dropped parts, and whatever a killed writer left: both may hold an erased vector."""
        if self.exists():
            listed = {part.name for part in self.read().parts}
            for file in self._parts_path.glob("*.npy"):
                if file.name.partition(".")[0] not in listed:
                    file.unlink()


def _flush_folder(folder: Path) -> None:
    """Without this, a power cut could keep a deletion and lose the renaming before it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
