"""Readers for the published data sets that come with train, query and gallery apart."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cmlreid_jax.datasets.folder import Folder
from cmlreid_jax.datasets.listing import (
    SPLIT_SEED,
    SPLITS,
    Listing,
    Photo,
    fixed_split,
    rows_in,
    rows_where,
)
from cmlreid_jax.datasets.table import DISTRACTOR, Trial
from cmlreid_jax.errors import InputError

_OFFICIAL = "The official split; same-camera matches are junk"

_MARKET = r"(?P<person>-1|\d+)_c(?P<camera>\d)s\d+_\d+_\d+"
_MARKET_FOLDERS = ("bounding_box_train", "query", "bounding_box_test")
_MSMT17 = r"\d+/\d+_\d+_\d+_\d{4}[a-z]+_.*"
_MSMT17_LINE = re.compile(r"(?P<path>(?:\S+/)?\d+_\d+_(?P<camera>\d+)_\S+)\s+(?P<person>\d+)")
_LTCC = r"(?P<person>\d+)_(?P<outfit>\d+)_c(?P<camera>\d+)_\d+"
_LTCC_FOLDERS = ("train", "query", "test")
_PRCC_TRAIN = r"(?P<person>\d+)/(?P<camera>[ABC])_?cropped_rgb\d+"
_PRCC_TEST = r"(?P<camera>[ABC])/(?P<person>\d+)/cropped_rgb\d+"
_VC_CLOTHES = r"(?P<person>\d{4})[-_](?P<camera>0[1-4])[-_](?P<outfit>\d\d)[-_]\d\d"
_CELEB = r"(?P<person>\d+)_\d+_\d"
_SENSEREID = r"(?P<person>\d+)_(?P<camera>\d+)"


def _holds(top: Folder, folders: tuple[str, ...], pattern: str) -> bool:
    return any(top.holds(inner, pattern) for inner in folders)


def _photos(top: Folder, folders: tuple[str, ...], pattern: str) -> list[Photo]:
    """Reads the train, query and gallery folders. An old site may have lost the first."""
    top.require(*folders[1:])
    return [
        Photo(path, **fields, split=split)
        for inner, split in zip(folders, SPLITS, strict=True)
        for path, fields in top.parse(inner, pattern)
    ]


def _side(split: str) -> str:
    """A prefix for sets that give the same numbers to different training and test people."""
    return "train" if split == "train" else "test"


def _called(top: Folder, word: str) -> bool:
    return word in re.sub(r"[\W_]", "", top.name.lower())


def is_market1501(top: Folder) -> bool:
    """Many users copy Market's layout and names, so it takes one more sign to be the real one."""
    return _holds(top, _MARKET_FOLDERS[::2], _MARKET) and bool(
        _called(top, "market1501") or top.find("gt_query") or top.count("query") == 3_368
    )


def read_market1501(top: Folder) -> Listing:
    photos = [
        photo._replace(person=DISTRACTOR)
        if photo.split == "gallery" and int(photo.person) == 0
        else photo
        for photo in _photos(top, _MARKET_FOLDERS, _MARKET)
        if photo.person != "-1"
    ]
    protocol = f"{_OFFICIAL}; person -1 is dropped, and the distractors stay."
    return fixed_split("Market-1501-v15.09.15", protocol, photos)


def is_msmt17(top: Folder) -> bool:
    return _holds(top, ("test", "mask_test_v2"), _MSMT17)


def read_msmt17(top: Folder) -> Listing:
    release, form = ("MSMT17_V2", "mask_{}_v2") if top.find("mask_test_v2") else ("MSMT17_V1", "{}")
    photos = []
    list_files = top.require(*(f"list_{split}.txt" for split in SPLITS))
    for split, list_file in zip(SPLITS, list_files, strict=True):
        side = _side(split)
        inner = top.find(form.format(side)) or form.format(side)
        text = (top.path / list_file).read_text(encoding="utf-8-sig", errors="replace")
        for number, line in enumerate(text.splitlines(), start=1):
            if match := _MSMT17_LINE.fullmatch(line.strip()):
                path, person = f"{inner}/{match['path']}", f"{side}/{int(match['person']):04}"
                photos.append(Photo(path, person, match["camera"], split=split))
            elif line.strip():
                raise InputError(
                    f"{top.path / list_file}, line {number}: {line[:80]!r} is not a path and "
                    "a person. Restore the official file."
                )
    return fixed_split(release, f"{_OFFICIAL}; the val list is not trained on.", photos)


def is_ltcc(top: Folder) -> bool:
    return _holds(top, _LTCC_FOLDERS, _LTCC)


def read_ltcc(top: Folder) -> Listing:
    return fixed_split(
        "LTCC_ReID",
        f"{_OFFICIAL}, as are same-outfit matches in the cloth-changing setting.",
        _photos(top, _LTCC_FOLDERS, _LTCC),
        ("cloth-changing", "standard", "same-clothes"),
    )


def is_prcc(top: Folder) -> bool:
    return top.holds("rgb/test", _PRCC_TEST) or top.holds("rgb/train", _PRCC_TRAIN)


def read_prcc(top: Folder) -> Listing:
    top.require("rgb/test/A", "rgb/test/B", "rgb/test/C")
    photos = []
    for side, pattern in (("train", _PRCC_TRAIN), ("test", _PRCC_TEST)):
        for path, fields in top.parse(f"rgb/{side}", pattern):
            camera = fields["camera"].upper()
            outfit = "C" if camera == "C" else "AB"
            photos.append(Photo(path, fields["person"], camera, outfit, side))
    a, b, c = (
        rows_where(photo.split == "test" and photo.camera == camera for photo in photos)
        for camera in "ABC"
    )
    # NumPy keeps RandomState's stream the same in every release, and does not Generator's.
    random = np.random.RandomState(SPLIT_SEED)
    people = np.array([photo.person for photo in photos])
    draws = (random.permutation(a) for _ in range(10))
    one_each = (rows[np.unique(people[rows], return_index=True)[1]] for rows in draws)
    settings = {
        "cloth-changing": (Trial(c, a, "cloth-changing"),),
        "same-clothes": (Trial(b, a, "same-clothes"),),
        "single-shot": tuple(Trial(c, gallery, "cloth-changing") for gallery in one_each),
    }
    protocol = (
        "The official split, without val; camera C (cloth-changing) or B (same-clothes) against "
        "all of A; single-shot is C against one photo of A a person, the mean of ten draws with "
        f"seed {SPLIT_SEED}."
    )
    return Listing("PRCC (rgb)", protocol, photos, rows_in(photos, "train"), settings)


def is_vc_clothes(top: Folder) -> bool:
    return _holds(top, SPLITS, _VC_CLOTHES)


def read_vc_clothes(top: Folder) -> Listing:
    photos = _photos(top, SPLITS, _VC_CLOTHES)
    protocol = (
        f"{_OFFICIAL}; cloth-changing keeps cameras 3 and 4, same-clothes 2 and 3, and "
        "standard all four."
    )
    listing = fixed_split("VC-Clothes", protocol, photos)

    def between(*cameras: str) -> tuple[Trial]:
        query, gallery = (
            rows_where(photo.split == split and photo.camera in cameras for photo in photos)
            for split in ("query", "gallery")
        )
        return (Trial(query, gallery, "standard"),)

    cut: Mapping[str, tuple[Trial, ...]] = {
        "cloth-changing": between("03", "04"),
        "same-clothes": between("02", "03"),
    }
    return replace(listing, settings={**cut, **listing.settings})


def is_celeb_reid(top: Folder) -> bool:
    return _holds(top, SPLITS[1:], _CELEB) and not _is_light(top)


def is_celeb_reid_light(top: Folder) -> bool:
    return _holds(top, SPLITS[1:], _CELEB) and _is_light(top)


def _is_light(top: Folder) -> bool:
    """The two releases share a layout, so the number of queries tells, or else the name."""
    by_name = _called(top, "light") or not _called(top, "celeb")
    return {887: True, 2_972: False}.get(top.count("query"), by_name)


def read_celeb_reid(top: Folder) -> Listing:
    photos = [
        photo._replace(person=f"{_side(photo.split)}/{photo.person}", outfit=photo.path)
        for photo in _photos(top, SPLITS, _CELEB)
    ]
    return fixed_split(
        "Celeb-reID-light" if _is_light(top) else "Celeb-reID",
        "The official split; every photo counts as its own camera and outfit, so none is junk.",
        photos,
        ("cloth-changing",),
    )


def is_sensereid(top: Folder) -> bool:
    return _holds(top, ("test_probe", "test_gallery"), _SENSEREID)


def read_sensereid(top: Folder) -> Listing:
    top.require("test_probe", "test_gallery")
    photos = [
        Photo(path, **fields, split=split)
        for inner, split in (("test_probe", "query"), ("test_gallery", "gallery"))
        for path, fields in top.parse(inner, _SENSEREID)
    ]
    return fixed_split("SenseReID", f"{_OFFICIAL}.", photos)
