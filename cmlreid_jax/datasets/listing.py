"""What a reader finds in a folder, and how that becomes a `Dataset`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmlreid_jax.datasets.images import read_file
from cmlreid_jax.datasets.protocol import count_scorable
from cmlreid_jax.datasets.table import Dataset, Labels, Setting, State, Trial

SPLITS = ("train", "query", "gallery")
SPLIT_SEED = 0  # not the run's seed: every run, and every later scoring, must see the same split


class Photo(NamedTuple):
    """One row, as text. An empty camera is unknown."""

    path: str
    person: str
    camera: str = ""
    outfit: str = ""
    split: str = ""


@dataclass(frozen=True)
class Listing:
    """The fields mean what `Dataset`'s do, but settings that cannot be scored are still here."""

    release: str
    protocol: str
    photos: Sequence[Photo]
    train: np.ndarray
    settings: Mapping[str, tuple[Trial, ...]]
    faults: Sequence[str] = ()
    remarks: Sequence[str] = ()


def rows_where(chosen: Iterable[bool]) -> np.ndarray:
    return np.flatnonzero(np.fromiter(chosen, bool))


def rows_in(photos: Sequence[Photo], split: str) -> np.ndarray:
    return rows_where(photo.split == split for photo in photos)


def fixed_split(
    release: str, protocol: str, photos: Sequence[Photo], rules: Sequence[Setting] = ("standard",)
) -> Listing:
    """Each photo's `split` says where it goes, and each rule is a setting on the whole gallery."""
    train, query, gallery = (rows_in(photos, split) for split in SPLITS)
    settings: dict[str, tuple[Trial, ...]] = {
        rule: (Trial(query, gallery, rule),) for rule in rules
    }
    return Listing(release, protocol, photos, train, settings)


def some_of(names: Collection[str], limit: int = 5) -> str:
    """A few names for a message, and how many more there are."""
    shown = ", ".join(islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def _numbered(names: Sequence[str]) -> np.ndarray:
    """Dense labels, whatever order the files were listed in. Shorter first puts 9 before 10."""
    ordered = sorted(set(names), key=lambda name: (len(name), name))
    number = {name: index for index, name in enumerate(ordered)}
    return np.fromiter((number[name] for name in names), np.int32, len(names))


def to_dataset(listing: Listing, top: Path, *, name: str, known: bool, state: State) -> Dataset:
    paths = tuple(photo.path for photo in listing.photos)
    person_names = tuple(photo.person for photo in listing.photos)
    labels = Labels(
        people=_numbered(person_names),
        cameras=_numbered([photo.camera or f"\0{photo.path}" for photo in listing.photos]),
        outfits=_numbered([photo.outfit for photo in listing.photos]),
    )
    settings = {}
    for setting, trials in listing.settings.items():
        scorable = tuple(
            trial
            for trial in trials
            if count_scorable(labels[trial.query], labels[trial.gallery], trial.rule)
        )
        if scorable:
            settings[setting] = scorable
    absolute = top.absolute()
    return Dataset(
        name=name,
        release=listing.release,
        protocol=listing.protocol,
        known=known,
        state=state,
        paths=paths,
        person_names=person_names,
        labels=labels,
        train=listing.train,
        settings=settings,
        read=lambda row: read_file(absolute / paths[row]),
        file=lambda row: absolute / paths[row],
        source=str(top),
        faults=tuple(listing.faults),
        remarks=tuple(listing.remarks),
        unscorable=None if settings else next(iter(listing.settings.values()))[0],
    )
