"""Finds a data set in a folder, by its inner layout, and loads it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cmlreid_jax.datasets import own, prepared
from cmlreid_jax.datasets.catalogue import KNOWN_SETS, known_name
from cmlreid_jax.datasets.folder import Folder
from cmlreid_jax.datasets.images import is_image
from cmlreid_jax.datasets.listing import Listing, some_of, to_dataset
from cmlreid_jax.datasets.manifest import MANIFEST, read_manifest, write_manifest
from cmlreid_jax.datasets.table import TEN_SPLITS, Dataset, State
from cmlreid_jax.errors import InputError

_LEVELS_DOWN = 3
_MANIFEST_SUFFIXES = (".csv", ".tsv")


def load_dataset(folder: Path, *, max_train_people: int = 0, all_splits: bool = False) -> Dataset:
    """Lists and parses any layout, and decodes no photo. `folder` may also be a manifest file.

    `max_train_people` keeps the training people with the lowest ids; 0 keeps all.
    `all_splits` adds the ten-splits setting, which is fair only to a model that is not
    trained on this data set.
    """
    top = _locate(folder)
    name = None if folder.is_file() else _known_name(top)
    if _is_prepared(top):
        dataset = prepared.read_prepared(top.path)
    elif name:
        known = KNOWN_SETS[name]
        listing = known.read(top)
        listing = replace(listing, faults=top.faults, remarks=top.remarks)
        dataset = to_dataset(listing, top.path, name=name, known=True, state=known.state)
    else:
        listing = own.with_copies_merged(_read_own(folder, top), top.path)
        state: State = "CC" if own.changes_clothes(listing.photos) else "SC"
        dataset = to_dataset(listing, top.path, name=_own_name(folder), known=False, state=state)
    return _capped(dataset if all_splits else first_split_only(dataset), max_train_people)


def load_datasets(folders: Sequence[Path], *, all_splits: bool = False) -> list[Dataset]:
    """Data sets that can be told apart by name."""
    datasets: dict[str, Dataset] = {}
    for folder in folders:
        dataset = load_dataset(folder, all_splits=all_splits)
        if datasets.setdefault(dataset.name, dataset) is not dataset:
            raise InputError(
                f"{folder} would be a second site named '{dataset.name}'. "
                "Leave it out, or rename it."
            )
    return list(datasets.values())


def first_split_only(dataset: Dataset) -> Dataset:
    settings = {key: trials for key, trials in dataset.settings.items() if key != TEN_SPLITS}
    return replace(dataset, settings=settings)


def find_dataset(root: Path, name: str) -> Path:
    """The folder of a known data set below `root`. A prepared copy comes before its original."""
    if name not in KNOWN_SETS:
        raise InputError(f"{name!r} is not a known data set. Use one of {', '.join(KNOWN_SETS)}.")
    tops = _tops(Folder(root), _LEVELS_DOWN + 1) if root.is_dir() else ()
    found = [top for top in tops if _known_name(top) == name]
    found = [top for top in found if _is_prepared(top)] or found
    if not found:
        raise InputError(
            f"{name} is not in the data root {root}. Unpack it there, as {root / name}; "
            "data/README.md says where to get it."
        )
    if len(found) > 1:
        raise InputError(
            f"{root} holds {name} more than once: {_listed(found)}. "
            "Keep one there, or name the folders with --data."
        )
    return found[0].path


def save_split(folder: Path, file: Path) -> None:
    """Writes a user's own site, with the split that it is loaded with, as a new manifest."""
    top = _locate(folder)
    if _is_prepared(top) or (folder.is_dir() and _known_name(top)):
        raise InputError(f"{folder} is published or prepared, so it needs no manifest.")
    if file.exists():
        raise InputError(f"{file} exists. Give the new manifest another name.")
    way_back = Path(os.path.relpath(top.path.resolve(), file.parent.resolve()))
    photos = _read_own(folder, top).photos
    write_manifest(file, [p._replace(path=(way_back / p.path).as_posix()) for p in photos])


def _own_name(folder: Path) -> str:
    """Manifests that share a folder are different sites."""
    if not folder.is_file():
        return Folder(folder).name
    name = Folder(folder.parent).name
    return name if folder.stem.lower() == "manifest" else f"{name}-{folder.stem}"


def _is_prepared(top: Folder) -> bool:
    return bool(top.find(prepared.DESCRIPTION))


def _known_name(top: Folder) -> str | None:
    if _is_prepared(top):
        return prepared.known_name(top.path)
    return None if top.find(MANIFEST) else known_name(top)


def _tops(folder: Folder, levels: int) -> Iterator[Folder]:
    """The folders, at or below `folder`, whose layout cannot be anything but a data set's."""
    marked = _is_prepared(folder) or folder.find(MANIFEST) or known_name(folder)
    if marked or (own.has_split_folders(folder) and own.own_pattern(folder)):
        yield folder
    elif levels:
        for inner in folder.subfolders:
            if os.access(inner.path, os.R_OK | os.X_OK):
                yield from _tops(Folder(inner.path), levels - 1)  # a copy, freed once seen


def _listed(tops: list[Folder]) -> str:
    return some_of([str(top.path) for top in tops])


def _locate(folder: Path) -> Folder:
    if folder.is_file():
        if folder.suffix.lower() not in _MANIFEST_SUFFIXES:
            raise InputError(f"{folder} is a file. Give a folder; unpack an archive first.")
        return Folder(folder.parent)
    if not folder.is_dir():
        raise InputError(f"{folder} does not exist. Give the folder that holds the data set.")
    top = Folder(folder)
    found = list(_tops(top, _LEVELS_DOWN))
    if len(found) > 1:
        raise InputError(f"{folder} holds several data sets: {_listed(found)}. Give one of them.")
    if found:
        return found[0]
    for _ in range(_LEVELS_DOWN):  # through wrappers, such as site/photos/PERSON
        if len(top.subfolders) == 1 and not any(is_image(entry.name) for entry in top.entries):
            top = top.subfolders[0]
    return top


def _read_own(folder: Path, top: Folder) -> Listing:
    if folder.is_file():
        return own.own_listing("manifest", *read_manifest(folder))
    if manifest := top.find(MANIFEST):
        return own.own_listing("manifest", *read_manifest(top.path / manifest))
    for entry in (*Folder(folder).entries, *top.entries):
        if entry.name.lower().startswith("manifest."):  # Folder names must not stand in for it.
            raise InputError(f'{entry.path} is not read. Save it as {MANIFEST}, in "CSV UTF-8".')
    if pattern := own.own_pattern(top):
        return own.read_own_folder(top, pattern)
    raise InputError(
        f"{folder} holds no data set in a layout that cmlreid reads. Add a {MANIFEST} with the "
        "columns path and person, or put each person's photos in a folder of their own, or name "
        "them PERSON_cCAMERA_*.jpg."
    )


def _capped(dataset: Dataset, limit: int) -> Dataset:
    people = dataset.labels.people[dataset.train]
    present = np.unique(people)
    if not 0 < limit < len(present):
        return dataset
    return replace(
        dataset,
        train=dataset.train[people < present[limit]],
        protocol=f"{dataset.protocol[:-1]}; training is cut to the first {limit} people.",
        max_train_people=limit,
    )
