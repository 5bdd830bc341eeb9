import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from cmlreid_jax.datasets.catalogue import KNOWN_SETS
from cmlreid_jax.datasets.checks import notes, report, require_usable
from cmlreid_jax.datasets.listing import SPLITS
from cmlreid_jax.datasets.load import find_dataset, load_dataset
from cmlreid_jax.datasets.summary import describe, fingerprint
from cmlreid_jax.errors import InputError
from tests.miniatures import write_miniature, write_miniatures

NO_ROWS = np.empty(0, int)
# State; (images, people) of train, query and gallery; each setting's scorable queries.
MINIATURES = {
    "market1501": ("SC", [(16, 8), (8, 4), (10, 4)], {"standard": 8}),
    "msmt17": ("SC", [(16, 8), (8, 4), (8, 4)], {"standard": 8}),
    "ltcc": (
        "CC",
        [(30, 8), (14, 4), (14, 4)],
        {"cloth-changing": 12, "standard": 14, "same-clothes": 14},
    ),
    "prcc": (
        "CC",
        [(48, 8), (8, 4), (8, 4)],
        {"cloth-changing": 8, "same-clothes": 8, "single-shot": 8},
    ),
    "vc-clothes": (
        "CC",
        [(32, 8), (8, 4), (8, 4)],
        {"cloth-changing": 8, "same-clothes": 8, "standard": 16},
    ),
    "celeb-reid-light": ("CC", [(16, 8), (8, 4), (8, 4)], {"cloth-changing": 8}),
    "celeb-reid": ("CC", [(16, 8), (8, 4), (8, 4)], {"cloth-changing": 8}),
    "sensereid": ("SC", [(0, 0), (4, 4), (12, 12)], {"standard": 4}),
    "cuhk01": ("SC", [(24, 6), (12, 6), (12, 6)], {"standard": 12}),
    "cuhk02": ("SC", [(32, 8), (8, 4), (8, 4)], {"standard": 8}),
    "grid": ("SC", [(12, 6), (6, 6), (9, 6)], {"standard": 6}),
    "prid2011": ("SC", [(12, 6), (6, 6), (9, 9)], {"standard": 6}),
    "viper": ("SC", [(12, 6), (6, 6), (6, 6)], {"standard": 6}),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    write_miniatures(root)
    return root


def empty_file(path, *_):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


@pytest.mark.parametrize("name", KNOWN_SETS)
def test_miniatures(root, name):
    dataset = load_dataset(find_dataset(root, name))
    found = report(dataset, np.arange(len(dataset.paths)))
    state, sizes, scorable = MINIATURES[name]
    assert (found["name"], found["known"], found["official"]) == (name, True, False)
    assert (found["state"], found["problems"]) == (state, [])
    assert [(found[split]["images"], found[split]["people"]) for split in SPLITS] == sizes
    assert [(key, s["scorable"]) for key, s in found["settings"].items()] == list(scorable.items())
    assert not np.isin(dataset.test, dataset.train).any()


@pytest.mark.parametrize("name", sorted(set(KNOWN_SETS) - {"celeb-reid"}))
def test_a_set_is_known_when_renamed_nested_and_in_another_case(tmp_path, root, name):
    top = write_miniature(tmp_path, name, write=empty_file)
    for inner in list(top.iterdir()):
        inner.rename(top / inner.name.upper())
    (tmp_path / "mine/unpacked").mkdir(parents=True)
    top.rename(tmp_path / "mine/unpacked/0001_c1s1")
    expected = describe(load_dataset(find_dataset(root, name)))
    assert describe(load_dataset(tmp_path / "mine")) == expected
    assert find_dataset(tmp_path, name).is_relative_to(tmp_path / "mine")


@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("viper", {"people": range(632)}),
        ("cuhk01", {"people": range(1, 972)}),
        ("cuhk02", {"people": (971, 306, 107, 193, 239)}),
        ("grid", {"people": range(1, 251), "distractors": 775}),
        ("prid2011", {"people": range(1, 201), "only_a": 185, "only_b": 549}),
    ],
)
def test_the_published_totals_give_the_official_splits(tmp_path, name, totals):
    dataset = load_dataset(write_miniature(tmp_path, name, write=empty_file, **totals))
    assert describe(dataset)["official"] and notes(dataset) == []


@pytest.mark.parametrize(
    ("name", "trials"), [("viper", 20), ("cuhk01", 20), ("grid", 10), ("prid2011", 10)]
)
def test_ten_splits_start_with_the_headline(root, name, trials):
    dataset = load_dataset(find_dataset(root, name), all_splits=True)
    ten = dataset.settings["ten-splits"]
    assert len(ten) == trials and len({tuple(trial.query) for trial in ten}) > trials / 2
    np.testing.assert_array_equal(ten[0].query, dataset.headline.query)
    require_usable(dataset, dataset.test)


def test_the_splits_are_the_seeds_and_the_mat_files(root):
    def trained(name):
        dataset = load_dataset(find_dataset(root, name))
        return sorted({int(dataset.person_names[row]) for row in dataset.train})

    assert trained("viper") == sorted(np.random.RandomState(0).permutation(12)[:6] + 1)
    assert trained("grid") == [1, 2, 3, 4, 5, 6]


def test_prcc_single_shot_draws_one_photo_of_each_person(root):
    dataset = load_dataset(root / "prcc")
    draws = [tuple(trial.gallery) for trial in dataset.settings["single-shot"]]
    assert len(draws) == 10 and len(set(draws)) > 1
    for draw in draws:
        folders = [dataset.paths[row].rpartition("/")[0] for row in draw]
        assert folders == [f"rgb/test/A/{person:03}" for person in (9, 10, 11, 12)]


def test_msmt17_v2_is_named(tmp_path):
    dataset = load_dataset(write_miniature(tmp_path, "msmt17", form="mask_{}_v2"))
    assert dataset.release == "MSMT17_V2"
    require_usable(dataset, np.arange(len(dataset.paths)))


def test_the_cap_keeps_the_first_people_and_the_whole_test_set(root):
    whole, capped = (load_dataset(root / "LTCC_ReID", max_train_people=n) for n in (8, 3))
    assert {capped.person_names[row] for row in capped.train} == {"000", "001", "002"}
    assert "first 3 people" in capped.protocol and "first" not in whole.protocol
    np.testing.assert_array_equal(capped.test, whole.test)


def test_a_set_whose_training_folder_is_gone_is_scored_the_same(tmp_path):
    top = write_miniature(tmp_path, "ltcc")
    before = load_dataset(top)
    shutil.rmtree(top / "train")
    after = load_dataset(top)
    assert fingerprint(after, after.test) == fingerprint(before, before.test)


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("ltcc", "query"),
        ("prcc", "rgb/test/C"),
        ("msmt17", "list_query.txt"),
        ("grid", "features_and_partitions.mat"),
    ],
)
def test_an_incomplete_download_is_named(tmp_path, name, lost):
    top = write_miniature(tmp_path, name, write=empty_file)
    (top / lost).rename(tmp_path / ".lost")
    with pytest.raises(InputError, match=f"{lost} is missing"):
        load_dataset(top)


@pytest.mark.parametrize(
    ("name", "file"), [("msmt17", "list_train.txt"), ("grid", "features_and_partitions.mat")]
)
def test_a_damaged_split_file_is_named(tmp_path, name, file):
    top = write_miniature(tmp_path, name, write=empty_file)
    (top / file).write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=f"{file}.*Restore the official file"):
        load_dataset(top)


def test_nothing_is_chosen_among_several_or_none(tmp_path, root):
    with pytest.raises(InputError, match="several data sets"):
        load_dataset(root)
    with pytest.raises(InputError, match=f"Unpack it there, as {tmp_path / 'ltcc'}"):
        find_dataset(tmp_path, "ltcc")
    for copy in "ab":
        write_miniature(tmp_path / copy, "ltcc", write=empty_file)
    with pytest.raises(InputError, match="more than once"):
        find_dataset(tmp_path, "ltcc")


# Each setting's (queries, scorable queries, gallery size).
REAL = {
    "Market-1501-v15.09.15": {"standard": (3368, 3368, 15913)},
    "MSMT17_V1": {"standard": (11659, 11659, 82161)},
    "MSMT17_V2": {"standard": (11659, 11659, 82161)},
    "LTCC_ReID": {
        "cloth-changing": (493, 392, 7050),
        "standard": (493, 493, 7050),
        "same-clothes": (493, 417, 7050),
    },
    "prcc": {
        "cloth-changing": (3543, 3543, 3384),
        "same-clothes": (3873, 3873, 3384),
        "single-shot": (3543, 3543, 71),
    },
    "VC-Clothes": {
        "cloth-changing": (510, 510, 4528),
        "same-clothes": (510, 508, 4093),
        "standard": (1020, 1019, 8591),
    },
    "Celeb-reID": {"cloth-changing": (2972, 2972, 11006)},
}


def real_tree(folder):
    trees = os.environ.get("CMLREID_REAL_TREES")
    if not trees or not Path(trees, folder).is_dir():
        pytest.skip(f"set CMLREID_REAL_TREES to a folder that holds {folder}")
    return Path(trees, folder)


@pytest.mark.parametrize("folder", REAL)
def test_real_trees_have_the_official_counts(folder):
    found = report(load_dataset(real_tree(folder)), NO_ROWS)
    assert found["official"] and found["problems"] == []
    settings = found["settings"].items()
    assert {key: (s["queries"], s["scorable"], s["gallery"]) for key, s in settings} == REAL[folder]


def test_real_ltcc_has_the_official_outfits():
    dataset = load_dataset(real_tree("LTCC_ReID"))
    for rows, outfits, changers in ((dataset.train, 256, 46), (dataset.headline.gallery, 221, 45)):
        labels = dataset.labels[rows]
        worn = np.unique([labels.people, labels.outfits], axis=1)
        assert (worn.shape[1], (np.bincount(worn[0]) > 1).sum()) == (outfits, changers)
