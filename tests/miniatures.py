"""Miniature trees of the published data sets: real layouts and name grammars, made-up photos."""

import zlib
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

TRAIN_PEOPLE = range(1, 9)
TEST_PEOPLE = range(9, 13)
EVERYONE = range(1, 13)


def write_photo(path, person=0, seed=""):
    """A 32 x 16 photo: four bands in the person's colours, and noise of its own."""
    bands = np.random.default_rng(person).integers(0, 208, (4, 1, 3)).repeat(8, axis=0)
    noise = np.random.default_rng(zlib.crc32(str(seed or path.name).encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((bands + noise.integers(0, 48, (32, 16, 3))).astype(np.uint8)).save(path)


def _sides(train, query, gallery):
    return (train, TRAIN_PEOPLE, 0), (query, TEST_PEOPLE, 1), (gallery, TEST_PEOPLE, 2)


def _market1501(top):
    (top / "gt_query").mkdir()
    for inner, people, shot in _sides("bounding_box_train", "query", "bounding_box_test"):
        for person, camera in product(people, (1, 2)):
            yield f"{inner}/{person:04}_c{camera}s1_{shot:06}_00.jpg", person
    yield "bounding_box_test/0009_c3s1_000009_00.jpg.jpg", 9
    yield "bounding_box_test/0000_c1s1_000001_00.jpg", 98
    yield "bounding_box_test/-1_c1s1_000001_00.jpg", 99
    yield "gt_bbox/0001_c1s1_000001_00.jpg", 1


def _msmt17(top, form="{}"):
    for split, people, shot in (*_sides("train", "query", "gallery"), ("val", TRAIN_PEOPLE, 3)):
        inner, lines = form.format("train" if people == TRAIN_PEOPLE else "test"), []
        for (number, person), camera in product(enumerate(people), (1, 15)):
            ending = "_ex" if camera == 15 else ""
            name = f"{number:04}/{number:04}_{shot:03}_{camera:02}_0303morning_0006_2{ending}.jpg"
            lines.append(f"{name} {number}\n")
            yield f"{inner}/{name}", person
        (top / f"list_{split}.txt").write_text("".join(lines))


def _ltcc(top):
    for inner, people, shot in _sides("train", "query", "test"):
        for person, outfit, camera in product(people, (1, 10), (1, 11)):
            if (person, outfit) not in ((1, 10), (12, 10)):  # two people never change
                yield f"{inner}/{person - 1:03}_{outfit}_c{camera}_{shot:06}.png", person


def _prcc(top):
    for camera, shot in product("ABC", (1, 2)):
        for person in TRAIN_PEOPLE:
            yield f"rgb/train/{person:03}/{camera}_cropped_rgb{shot:03}.jpg", person
        for person in TEST_PEOPLE:
            yield f"rgb/test/{camera}/{person:03}/cropped_rgb{shot:03}.jpg", person
    yield "rgb/val/001/A_cropped_rgb003.jpg", 1
    yield "sketch/train/001/A_cropped_rgb001.jpg", 1


def _vc_clothes(top):
    for inner, people, shot in _sides("train", "query", "gallery"):
        for person, camera in product(people, (1, 2, 3, 4)):
            outfit = 2 if camera == 4 and person != 12 else 1
            yield f"{inner}/{person:04}-{camera:02}-{outfit:02}-{shot:02}.jpg", person


def _celeb_reid(top):
    for inner, people, shot in _sides("train", "query", "gallery"):
        for (number, person), counter in product(enumerate(people, start=1), (1, 12)):
            yield f"{inner}/{number}_{counter + shot}_0.jpg", person


def _sensereid(top):
    for person in TEST_PEOPLE:
        yield f"test_probe/{person:05}_00.jpg", person
    for person in EVERYONE:
        yield f"test_gallery/{person:05}_01.jpg", person


def _cuhk01(top, people=EVERYONE):
    for person, shot in product(people, (1, 2, 3, 4)):
        yield f"campus/{person:04}{shot:03}.png", person


def _cuhk02(top, people=(2, 2, 2, 2, 4)):
    for pair, count in enumerate(people, start=1):
        for number, camera, shot in product(range(1, count + 1), (1, 2), (1, 2)):
            yield f"P{pair}/cam{camera}/{number:03}_{shot:05}.png", 1000 * pair + number


def _grid(top, people=EVERYONE, distractors=3):
    entries = np.empty((1, 10), object)
    for split in range(10):
        chosen = np.roll(people, -split)[: len(people) // 2]
        entries[0, split] = {"first": 0, "second": 0, "people": chosen}
    savemat(top / "features_and_partitions.mat", {"trainIdxAll": entries})
    for person in people:
        yield f"probe/{person:04}_1_25004_107_32_106_221.jpeg", person
        yield f"gallery/{person:04}_2_25023_116_134_128_330.jpeg", person
    for frame in range(distractors):
        yield f"gallery/0000_3_{frame}_10_10_100_200.jpeg", 1000 + frame


def _prid2011(top, people=EVERYONE, only_a=2, only_b=3):
    for camera, others, offset in (("a", only_a, 1000), ("b", only_b, 2000)):
        for number in (*people, *range(201, 201 + others)):
            person = number + offset * (number > 200)
            yield f"single_shot/cam_{camera}/person_{number:04}.png", person
    yield "multi_shot/cam_a/person_0001/0001.png", 1


def _viper(top, people=EVERYONE):
    for person in people:
        yield f"cam_a/{person:03}_45.bmp", person
        yield f"cam_b/{person:03}_180.bmp", person


_TREES = {
    "market1501": ("Market-1501-v15.09.15", _market1501),
    "msmt17": ("MSMT17_V1", _msmt17),
    "ltcc": ("LTCC_ReID", _ltcc),
    "prcc": ("prcc", _prcc),
    "vc-clothes": ("VC-Clothes", _vc_clothes),
    "celeb-reid-light": ("Celeb-reID-light", _celeb_reid),
    "celeb-reid": ("Celeb-reID", _celeb_reid),
    "sensereid": ("SenseReID", _sensereid),
    "cuhk01": ("CUHK01", _cuhk01),
    "cuhk02": ("Dataset", _cuhk02),
    "grid": ("underground_reid", _grid),
    "prid2011": ("prid_2011", _prid2011),
    "viper": ("VIPeR", _viper),
}
NAMES = tuple(_TREES)


def write_miniature(root: Path, name: str, *, write=write_photo, **options) -> Path:
    """Writes one set under `root`, in a top folder named as it is downloaded, and returns that."""
    folder, files = _TREES[name]
    top = root / folder
    top.mkdir(parents=True)
    for path, person in files(top, **options):
        write(top / path, person, f"{name}/{path}")
    return top


def write_miniatures(root: Path, names=NAMES) -> dict[str, Path]:
    """Makes `root` a data root. Each set that has a training split has 6 or 8 people in it."""
    return {name: write_miniature(root, name) for name in names}
