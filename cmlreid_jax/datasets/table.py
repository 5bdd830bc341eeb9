"""A data set as every other package sees it: one table of photos, and how to score them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

Setting = Literal["standard", "cloth-changing", "same-clothes"]
SETTINGS: tuple[Setting, ...] = ("standard", "cloth-changing", "same-clothes")
State = Literal["SC", "CC"]
STATES: tuple[State, ...] = ("SC", "CC")
DISTRACTOR = "distractor"  # the person name of gallery photos that show nobody who is sought
TEN_SPLITS = "ten-splits"  # a setting whose test people include the first split's training people


@dataclass(frozen=True)
class Labels:
    """One int32 per photo in each array. Equal numbers mean the same person, camera or outfit.

    An outfit is local to its person. Where cameras are unknown, each photo has one of its own.
    """

    people: np.ndarray
    cameras: np.ndarray
    outfits: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Labels":
        return Labels(self.people[rows], self.cameras[rows], self.outfits[rows])

    def __len__(self) -> int:
        return len(self.people)


@dataclass(frozen=True)
class Trial:
    """Rows of the table to rank against each other, and the setting whose junk rule applies."""

    query: np.ndarray
    gallery: np.ndarray
    rule: Setting


@dataclass(frozen=True)
class Dataset:
    """`paths`, `person_names` and `labels` have one entry per photo; `train` and trials index them.

    `settings` maps each setting's name to its trials, whose scores are averaged. The headline
    setting comes first. A setting with no scorable query is left out, so there may be none.
    """

    name: str
    release: str  # "MSMT17_V2", "manifest"
    protocol: str  # one sentence: how the split and the junk rule came about
    known: bool  # one of the published data sets, as opposed to a user's own
    state: State
    paths: tuple[str, ...]  # relative to the data set's top folder, with forward slashes
    person_names: tuple[str, ...]  # as the data set spells them
    labels: Labels
    train: np.ndarray
    settings: Mapping[str, tuple[Trial, ...]]
    read: Callable[[int], bytes]  # a row's encoded image; safe to call from many threads
    file: Callable[[int], Path] | None = None  # where a row's image is, if it is a file of its own
    source: str = ""  # the folder it came from, for messages
    faults: tuple[str, ...] = ()  # what the reader found that would spoil a run
    remarks: tuple[str, ...] = ()  # what it found that would not
    unscorable: Trial | None = None  # the query and gallery, where no setting can score them
    max_train_people: int = 0  # the cap that cut `train`, if one did

    @property
    def headline(self) -> Trial | None:
        """The first trial of the headline setting."""
        return next(iter(self.settings.values()))[0] if self.settings else self.unscorable

    @property
    def test(self) -> np.ndarray:
        """Every row that some trial uses, sorted."""
        parts = [
            rows
            for trials in self.settings.values()
            for trial in trials
            for rows in (trial.query, trial.gallery)
        ]
        return np.unique(np.concatenate(parts)) if parts else np.empty(0, np.int64)
