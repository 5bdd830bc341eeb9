"""A gallery on disk, and exact search in it. JAX is imported only to load an encoder."""

import os
import shlex
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cmlreid_jax.config.settings import Precision
from cmlreid_jax.datasets.images import list_images
from cmlreid_jax.datasets.listing import some_of
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.similarity import unit_rows
from cmlreid_jax.serving.matches import Match, check_search, check_threshold, closest
from cmlreid_jax.serving.photo_files import Places, as_paths, checked_digests, photo_files
from cmlreid_jax.serving.photos import Photos
from cmlreid_jax.serving.source import Source
from cmlreid_jax.serving.store import Contents, Part, Store, photo_records

if TYPE_CHECKING:
    from cmlreid_jax.serving.encoder import Encoder

PHOTOS_PER_STEP = 4096  # `add` saves after each step, so an interrupted one keeps its work.


class Added(NamedTuple):
    new: int
    changed: int
    unchanged: int


class Index:
    """The photos of a gallery, known by their absolute paths, with one encoder's embeddings.

    Each call sees the folder as it is then, so a server can keep one while others write to it.
    """

    def __init__(self, folder: str | Path) -> None:
        self._store = Store(Path(folder).absolute())

    def load_encoder(
        self,
        run: str | Path | None = None,
        task: int | None = None,
        precision: Precision | None = None,
    ) -> "Encoder":
        """`run`'s encoder or, with no `run`, the one that the index remembers."""
        from cmlreid_jax.serving.encoder import load

        if run is not None:
            return load(run, task, precision)
        source = self._store.read().source
        try:
            return load(source.run, source.task if task is None else task, precision)
        except InputError as error:
            raise InputError(
                f"{error}\nThe index was built with {source}. If that has moved, give --run."
            ) from error

    def add(self, encoder: "Encoder", places: Places, *, progress: bool = False) -> Added:
        """Embeds the files, and the photos below the folders, that are new or have changed."""
        store = self._store
        store.require_vacant()
        paths = list(dict.fromkeys(_keys(photo_files(places))))
        known = _digests(self._read(encoder.source), paths) if store.exists() else {}
        digests = checked_digests([os.fsdecode(path) for path in paths], set(known.values()))
        with store.writing():
            empty = Contents(encoder.source, encoder.width)
            contents = self._read(encoder.source) if store.exists() else empty
            contents = replace(contents, source=encoder.source)  # The run may have moved.
            store.commit(contents)
            known = _digests(contents, paths)  # Again: another writer may have come between.
            due = [
                pair for pair in zip(paths, digests, strict=True) if known.get(pair[0]) != pair[1]
            ]
            for photos, vectors in _embedded(encoder, due, progress):
                kept = store.without(contents.parts, known.keys() & photos["path"].tolist())
                contents = replace(contents, parts=store.appended(kept, photos, vectors))
                store.commit(contents)
        new = len(paths) - len(known)
        return Added(new, changed=len(due) - new, unchanged=len(paths) - len(due))

    def remove(self, places: Places) -> int:
        """Erases the files, and the photos below the folders, which need not exist any more.

        Returns how many. If one of `places` names nothing in the index, nothing is removed.
        """
        self._store.read()  # A mistyped index is refused before a folder is made for it.
        with self._store.writing():
            contents = self._store.read()
            ordered = sorted(contents.paths())
            found = {str(place): _named_by(place, ordered) for place in as_paths(places)}
            if absent := [place for place, paths in found.items() if not paths]:
                raise InputError(
                    f"The index holds no photo at {some_of(absent)}, so nothing was removed. "
                    "`cmlreid index list` shows its photos."
                )
            paths = set().union(*found.values())
            self._store.commit(replace(contents, parts=self._store.without(contents.parts, paths)))
        return len(paths)

    def rebuild(
        self, encoder: "Encoder", *, drop_missing: bool = False, progress: bool = False
    ) -> None:
        """Embeds every photo again; the old index stands until that is done.

        A threshold is dropped with the encoder that it was measured for.
        """
        store = self._store
        store.read()
        with store.writing():
            old = store.read()
            names = list(map(os.fsdecode, old.paths()))
            missing = dict.fromkeys(name for name in names if not Path(name).exists())
            if missing and not drop_missing:
                raise InputError(
                    f"Photos of the index are gone: {some_of(missing)}. Restore them, or leave "
                    "them out with --drop-missing."
                )
            names = [name for name in names if name not in missing]
            due = list(zip(map(os.fsencode, names), checked_digests(names), strict=True))
            parts: tuple[Part, ...] = ()
            for photos, vectors in _embedded(encoder, due, progress):
                before, parts = parts, store.appended(parts, photos, vectors)
                store.discard(before[len(parts) - 1 :])
            threshold = old.threshold if old.source.fingerprint == encoder.fingerprint else None
            store.commit(Contents(encoder.source, encoder.width, threshold, parts))

    def set_threshold(self, similarity: float | None) -> None:
        """The least similarity that `search` counts as a match, for the present encoder."""
        check_threshold(similarity)
        source = self._store.read().source
        with self._store.writing():
            threshold = None if similarity is None else float(similarity)
            self._store.commit(replace(self._read(source), threshold=threshold))

    def search(
        self, encoder: "Encoder", photos: Photos, k: int = 10, threshold: float | None = None
    ) -> list[list[Match]]:
        """For each photo its `k` closest, best first; an empty list means no match.

        Those below `threshold`, by default the index's own, are left out. -1 keeps them all.
        """
        check_search(k, threshold)
        contents = self._read(encoder.source)
        return closest(contents, encoder.embed(photos), k, threshold)

    def search_embeddings(
        self, embeddings: np.ndarray, fingerprint: str, k: int = 10, threshold: float | None = None
    ) -> list[list[Match]]:
        """`search` for rows from `cmlreid embed` or an exported model, with their fingerprint."""
        check_search(k, threshold)
        contents = self._read(Source("RUN", None, fingerprint))
        if embeddings.shape[1:] != (contents.width,):
            raise InputError(
                f"The embeddings have shape {embeddings.shape}, not (queries, {contents.width})."
            )
        return closest(contents, unit_rows(embeddings, "query"), k, threshold)

    def describe(self) -> dict[str, Any]:
        contents = self._store.read()
        return {
            "photos": sum(map(len, contents.parts)),
            "width": contents.width,
            **asdict(contents.source),
            "threshold": contents.threshold,
        }

    def paths(self) -> list[str]:
        return sorted(map(os.fsdecode, self._store.read().paths()))

    def _read(self, source: Source) -> Contents:
        contents = self._store.read()
        if contents.source.fingerprint != source.fingerprint:
            command = ["cmlreid", "index", "rebuild", str(self._store.folder), "--run", source.run]
            command += ["--task", str(source.task)] if source.task else []
            raise InputError(
                f"The index was built with {contents.source}, and its vectors cannot be mixed with "
                f"those of {source}. Use the first, or rebuild it:\n  {shlex.join(command)}"
            )
        return contents


def _keys(files: Sequence[Path]) -> list[bytes]:
    """One spelling for each file. A file that is itself a link keeps its own name."""
    real_folder = cache(os.path.realpath)
    return [os.fsencode(Path(real_folder(file.parent), file.name)) for file in files]


def _digests(contents: Contents, paths: Sequence[bytes]) -> dict[bytes, bytes]:
    wanted = set(paths)
    records = (record for part in contents.parts for record in part.photos.tolist())
    return {path: digest for path, digest in records if path in wanted}


def _named_by(place: Path, ordered: Sequence[bytes]) -> set[bytes]:
    """The paths in the sorted `ordered` that are `place`, lie below it, or are linked below it."""
    folder = os.fsencode(os.path.realpath(place)).rstrip(b"/")
    # "0" follows "/" in ASCII, so this range is every path that starts with the folder.
    found = set(ordered[bisect_left(ordered, folder + b"/") : bisect_left(ordered, folder + b"0")])
    files = [place / name for name in list_images(place)] if place.is_dir() else [place]
    for key in _keys(files):
        row = bisect_left(ordered, key)
        found.update({key}.intersection(ordered[row : row + 1]))
    return found


def _embedded(
    encoder: "Encoder", due: Sequence[tuple[bytes, bytes]], progress: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(records, vectors) of these (path, digest) pairs, a step at a time."""
    for start in range(0, len(due), PHOTOS_PER_STEP):
        paths, digests = zip(*due[start : start + PHOTOS_PER_STEP], strict=True)
        label = f"Photos {start + 1:,} to {start + len(paths):,} of {len(due):,}"
        vectors = encoder.embed(map(os.fsdecode, paths), progress=label if progress else None)
        yield photo_records(paths, digests), vectors
