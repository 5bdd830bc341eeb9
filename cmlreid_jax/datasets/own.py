"""A user's own site: a manifest, a Market-style folder, or a folder for each person."""

import filecmp
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cmlreid_jax.datasets.folder import Folder
from cmlreid_jax.datasets.listing import SPLIT_SEED, Listing, Photo, fixed_split
from cmlreid_jax.datasets.table import Setting

TEST_SHARE = 0.25
QUERIES_PER_VIEW = 4

SPLIT_FOLDERS = {
    "bounding_box_train": "train",
    "train": "train",
    "query": "query",
    "probe": "query",
    "bounding_box_test": "gallery",
    "gallery": "gallery",
    "test": "gallery",
}
MARKET_STYLE = r"(?P<person>[^_/]+)_c(?P<camera>\d+)[^/]*"
PERSON_FOLDERS = r"(?P<person>[^/]+)/(?:(?P=person)_c(?P<camera>\d+))?[^/]*"
_RELEASES = {MARKET_STYLE: "Market-style folder", PERSON_FOLDERS: "a folder for each person"}


def own_pattern(top: Folder) -> str | None:
    """How the photos in a folder with no manifest are named, if it is a way that we read."""
    for pattern in _RELEASES:
        if any(top.holds(inner, pattern) for inner in _split_folders(top)):
            return pattern
    return None


def has_split_folders(top: Folder) -> bool:
    return any(inner.name.lower() in SPLIT_FOLDERS for inner in top.subfolders)


def _split_folders(top: Folder) -> dict[str, str]:
    """Each inner folder's split; with none, the top folder itself, which has no split."""
    return {inner: split for inner, split in SPLIT_FOLDERS.items() if top.find(inner)} or {"": ""}


def read_own_folder(top: Folder, pattern: str) -> Listing:
    folders = _split_folders(top)
    photos = [
        Photo(path, fields["person"], (fields["camera"] or ""), split=split)
        for inner, split in folders.items()
        for path, fields in top.parse(inner, pattern)
        if fields["person"] != "-1"  # Market's mark for a crop that shows nobody
    ]
    remarks = []
    if "gallery" in folders.values() and "query" not in folders.values():
        photos += _chosen_queries([photo for photo in photos if photo.split == "gallery"])
        remarks.append("There is no query folder, so some gallery photos are also the queries.")
    if "" not in folders:
        top.strays += [
            f"{inner.name}/" for inner in top.subfolders if inner.name.lower() not in folders
        ]
    return own_listing(_RELEASES[pattern], sorted(photos), remarks + top.remarks, top.faults)


def own_listing(
    release: str, photos: list[Photo], remarks: Sequence[str], faults: Sequence[str] = ()
) -> Listing:
    """Makes a split if the photos have none, and picks the settings that their labels allow."""
    remarks = list(remarks)
    origin = "The site's own split"
    if not any(photo.split for photo in photos):
        photos = _with_split(photos)
        origin = (
            f"A person-disjoint split made with seed {SPLIT_SEED}: about {TEST_SHARE:.0%} of the "
            "people are the gallery, and some of its photos are also the queries"
        )
        remarks.append(
            "No split is given, so one is made by person. "
            "`cmlreid check-data --write-manifest` saves it."
        )
    without_camera = len({photo.path for photo in photos if not photo.camera})
    if without_camera:
        remarks.append(
            f"{without_camera:,} photos have no camera, so a match from the query's own camera "
            "counts, and scores may be higher than they would be across cameras."
        )
    junk = "same-camera matches are junk"
    if not any(photo.camera for photo in photos):
        junk = "with no cameras, a query's own photo is junk"
    rules: tuple[Setting, ...] = ("standard",)
    if changes_clothes([photo for photo in photos if photo.split != "train"]):
        rules = ("cloth-changing", "standard", "same-clothes")
        junk += ", as are same-outfit matches in the cloth-changing setting"
    listing = fixed_split(release, f"{origin}; {junk}.", photos, rules)
    return replace(listing, remarks=remarks, faults=faults)


def with_copies_merged(listing: Listing, top: Path) -> Listing:
    """A query that was copied from the gallery takes that photo's path, and so is junk to it.

    Where cameras are known, theirs sees to that. Without, each such query would find its copy.
    """
    sought = [photo for photo in listing.photos if photo.split == "query" and not photo.camera]
    gallery = [photo for photo in listing.photos if photo.split == "gallery" and not photo.camera]
    in_gallery = {photo.path for photo in gallery}
    sought = [photo for photo in sought if photo.path not in in_gallery]
    if not sought:
        return listing

    def likeness(photo: Photo) -> tuple[str, str, int]:
        return photo.person, photo.outfit, (top / photo.path).stat().st_size

    alike, originals = defaultdict(list), {}
    for photo in gallery:
        with suppress(OSError):  # The checks name a photo that cannot be read.
            alike[likeness(photo)].append(photo.path)
    for photo in sought:
        with suppress(OSError):
            for path in alike[likeness(photo)]:
                if filecmp.cmp(top / photo.path, top / path, shallow=False):
                    originals[photo] = photo._replace(path=path)
                    break
    return replace(listing, photos=[originals.get(photo, photo) for photo in listing.photos])


def changes_clothes(photos: Sequence[Photo]) -> bool:
    outfits = {(photo.person, photo.outfit) for photo in photos}
    return len(outfits) > len({person for person, _ in outfits})


def _lot(name: str) -> float:
    """A number in [0, 1) that depends on nothing but the name and the seed."""
    digest = hashlib.sha256(f"{SPLIT_SEED}:{name!a}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def _with_split(photos: Sequence[Photo]) -> list[Photo]:
    """Each person draws a lot, so adding people, or deleting the trained ones, moves nobody.

    The exception is a site so small that fewer than two draw the test side: the lowest two go.
    """
    people = sorted({photo.person for photo in photos}, key=_lot)
    drawn = sum(_lot(person) < TEST_SHARE for person in people)
    tested = set(people[: max(drawn, 2)])
    gallery = [photo._replace(split="gallery") for photo in photos if photo.person in tested]
    train = [photo._replace(split="train") for photo in photos if photo.person not in tested]
    return sorted(train + gallery + _chosen_queries(gallery))


def _chosen_queries(gallery: Sequence[Photo]) -> list[Photo]:
    """A few photos of each person in each camera and outfit, so that nobody dominates a score."""
    views = defaultdict(list)
    for photo in sorted(gallery, key=lambda photo: _lot(photo.path)):
        views[photo.person, photo.camera, photo.outfit].append(photo._replace(split="query"))
    return [photo for view in views.values() for photo in view[:QUERIES_PER_VIEW]]
