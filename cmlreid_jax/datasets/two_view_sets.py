"""Readers for the small published data sets that show each person from two sides, A and B.

Most have ten splits. The headline is the first alone, as in the lifelong papers: the other nine
test on its training people, so their mean is fair only to a model that has not learnt the set.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from cmlreid_jax.datasets.folder import Folder
from cmlreid_jax.datasets.listing import SPLIT_SEED, Listing, Photo, fixed_split, rows_where
from cmlreid_jax.datasets.table import DISTRACTOR, TEN_SPLITS, Trial
from cmlreid_jax.errors import InputError

_VIPER = r"(?P<person>\d{3})_\d{1,3}"
_CUHK01 = r"(?P<person>\d{4})00(?P<shot>[1-4])"
_CUHK02 = r"cam(?P<camera>[12])/(?P<person>\d+)_[^/]+"
_GRID = r"(?P<person>\d+)_(?P<camera>\d+)(?:_-?\d+){5}"
_GRID_SPLITS = "features_and_partitions.mat"
_PRID2011 = r"cam_(?P<camera>[ab])/person_(?P<person>\d+)"
_PRID2011_IN_BOTH = 200

_HALVED = f"The first of ten random halvings of the people, with seed {SPLIT_SEED}"
_BOTH_WAYS = f"{_HALVED}; the mean of camera A against B, and B against A."


def _halvings(people: Collection[str]) -> list[set[str]]:
    """The training people of ten splits."""
    random = np.random.RandomState(SPLIT_SEED)  # unlike Generator, the same in every NumPy
    return [set(random.permutation(sorted(people))[: len(people) // 2]) for _ in range(10)]


def _ten_splits(
    release: str,
    protocol: str,
    photos: Sequence[Photo],
    trained_on: Sequence[set[str]],
    *,
    both_ways: bool,
) -> Listing:
    """Each photo's `split` is its side, "a" or "b"."""
    splits = []
    for people in trained_on:
        a, b = (
            rows_where(photo.split == side and photo.person not in people for photo in photos)
            for side in "ab"
        )
        forth, back = Trial(a, b, "standard"), Trial(b, a, "standard")
        splits.append((forth, back) if both_ways else (forth,))
    train = rows_where(photo.person in trained_on[0] for photo in photos)
    every_trial = tuple(trial for trials in splits for trial in trials)
    return Listing(
        release, protocol, photos, train, {"standard": splits[0], TEN_SPLITS: every_trial}
    )


def is_viper(top: Folder) -> bool:
    return top.holds("cam_a", _VIPER) or top.holds("cam_b", _VIPER)


def read_viper(top: Folder) -> Listing:
    top.require("cam_a", "cam_b")
    photos = [
        Photo(path, fields["person"], side, split=side)
        for side in "ab"
        for path, fields in top.parse(f"cam_{side}", _VIPER)
    ]
    halvings = _halvings({photo.person for photo in photos})
    return _ten_splits("VIPeR v1.0", _BOTH_WAYS, photos, halvings, both_ways=True)


def is_cuhk01(top: Folder) -> bool:
    """The archive holds `campus` alone, so that is the top folder."""
    return top.name.lower() == "campus" and top.holds("", _CUHK01)


def read_cuhk01(top: Folder) -> Listing:
    photos = []
    for path, fields in top.parse("", _CUHK01):
        side = "a" if fields["shot"] in "12" else "b"
        photos.append(Photo(path, fields["person"], side, split=side))
    halvings = _halvings({photo.person for photo in photos})
    return _ten_splits("CUHK01", _BOTH_WAYS, photos, halvings, both_ways=True)


def is_cuhk02(top: Folder) -> bool:
    return top.holds("P5", _CUHK02) or top.holds("P1", _CUHK02)


def read_cuhk02(top: Folder) -> Listing:
    top.require("P5/cam1", "P5/cam2")
    photos = []
    for pair in ("P1", "P2", "P3", "P4", "P5"):
        for path, fields in top.parse(pair, _CUHK02):
            person, camera = fields["person"], fields["camera"]
            split = "train" if pair != "P5" else "query" if camera == "1" else "gallery"
            photos.append(Photo(path, f"{pair}/{person}", f"{pair}/{camera}", split=split))
    protocol = "Camera pairs P1 to P4 train; P5's first camera against its second."
    return fixed_split("CUHK02", protocol, photos)


def is_grid(top: Folder) -> bool:
    return top.holds("probe", _GRID)


def read_grid(top: Folder) -> Listing:
    *_, splits_file = top.require("probe", "gallery", _GRID_SPLITS)
    photos = []
    for inner, side in (("probe", "a"), ("gallery", "b")):
        for path, fields in top.parse(inner, _GRID):
            number = int(fields["person"])
            person = DISTRACTOR if side == "b" and number == 0 else f"{number:04}"
            photos.append(Photo(path, person, fields["camera"], split=side))
    protocol = (
        "The first of the ten official splits; probe against gallery, with the distractors; "
        "same-camera matches are junk."
    )
    trained_on = _grid_training_people(top.path / splits_file)
    return _ten_splits("underground_reid", protocol, photos, trained_on, both_ways=False)


def _grid_training_people(file: Path) -> list[set[str]]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        entries = loadmat(file, variable_names=["trainIdxAll"])["trainIdxAll"][0]
        # Each entry is a 1 x 1 MATLAB struct, whose third field lists the people.
        return [{f"{int(n):04}" for n in entries[i][0, 0][2].ravel()} for i in range(10)]
    except (MatReadError, OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{file} does not hold GRID's ten splits ({error!r}). Restore the official file."
        ) from error


def is_prid2011(top: Folder) -> bool:
    return top.holds("single_shot", _PRID2011)


def read_prid2011(top: Folder) -> Listing:
    top.require("single_shot/cam_a", "single_shot/cam_b")
    photos = []
    for path, fields in top.parse("single_shot", _PRID2011):
        side = fields["camera"].lower()
        # Past the people whom both cameras saw, equal numbers are different people.
        if side == "b" or int(fields["person"]) <= _PRID2011_IN_BOTH:
            photos.append(Photo(path, fields["person"], side, split=side))
    protocol = f"{_HALVED}; camera A against B, with the people whom only B saw."
    halvings = _halvings({photo.person for photo in photos if photo.split == "a"})
    return _ten_splits("PRID2011 (single shot)", protocol, photos, halvings, both_ways=False)
