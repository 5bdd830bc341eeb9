import shutil
from pathlib import Path

import pytest

from cmlreid_jax.datasets.checks import notes, require_usable
from cmlreid_jax.datasets.load import load_dataset, load_datasets, save_split
from cmlreid_jax.datasets.manifest import read_manifest
from cmlreid_jax.datasets.protocol import true_pairs
from cmlreid_jax.datasets.summary import describe, fingerprint
from cmlreid_jax.errors import InputError
from tests.miniatures import write_miniature, write_photo

EXAMPLE = Path(__file__).parents[2] / "data/example-manifest.csv"


def photos_at(top, paths):
    for path in paths:
        write_photo(top / path, seed=path)
    return top


def site(top, *rows, header="path,person,camera,outfit,split"):
    photos_at(top, [row.split(",")[0] for row in rows])
    (top / "manifest.csv").write_text("\n".join([header, *rows]))
    return top


def person_folders(top, people):
    return photos_at(top, [f"person {p}/{n}.png" for p in people for n in range(2)])


def names(dataset, rows):
    return {dataset.person_names[row] for row in rows}


TRAIN = ("t1.png,t,1,a,train", "t2.png,t,2,a,train")
TEST = ("q.png,x,1,a,query", "g.png,x,2,a,gallery")


@pytest.mark.parametrize(
    ("rows", "state", "settings"),
    [
        ((*TRAIN, *TEST), "SC", ["standard"]),
        ((*TEST, "t.png,t,1,b,train"), "SC", ["standard"]),  # an outfit is local to its person
        ((*TRAIN, *TEST, "t3.png,t,1,b,train"), "CC", ["standard"]),
        ((*TEST, "h.png,x,2,b,gallery"), "CC", ["cloth-changing", "standard", "same-clothes"]),
        ((*TEST, "h.png,x,1,b,gallery"), "CC", ["standard", "same-clothes"]),
        (TRAIN, "SC", []),
    ],
)
def test_state_and_settings_follow_the_labels(tmp_path, rows, state, settings):
    dataset = load_dataset(site(tmp_path / "viper", *rows))
    assert (dataset.name, dataset.known) == ("viper", False)
    assert (dataset.state, list(dataset.settings)) == (state, settings)


def test_the_example_manifest_is_clean():
    assert read_manifest(EXAMPLE)[1] == []
    assert list(load_dataset(EXAMPLE).settings) == ["cloth-changing", "standard", "same-clothes"]


def test_with_no_cameras_only_the_querys_own_photo_is_junk(tmp_path):
    rows = ("a.png,x,query", "a.png,x,gallery", "b.png,x,gallery")
    dataset = load_dataset(site(tmp_path, *rows, header="path,person,split"))
    trial = dataset.headline
    _, gallery, junk = true_pairs(
        dataset.labels[trial.query], dataset.labels[trial.gallery], trial.rule
    )
    paths = [dataset.paths[row] for row in trial.gallery[gallery]]
    assert dict(zip(paths, junk, strict=True)) == {"a.png": True, "b.png": False}


def test_a_query_copied_from_the_gallery_does_not_match_its_copy(tmp_path):
    photos_at(tmp_path, ["gallery/ann/1.png", "gallery/ann/2.png", "query/ann/2.png"])
    shutil.copy(tmp_path / "gallery/ann/1.png", tmp_path / "query/ann/0.png")
    dataset = load_dataset(tmp_path)
    trial = dataset.headline
    _, _, junk = true_pairs(dataset.labels[trial.query], dataset.labels[trial.gallery], trial.rule)
    assert junk.tolist() == [True, False, False, False]


def test_manifests_that_share_a_folder_are_different_sites(tmp_path):
    manifest = site(tmp_path / "mall", *TEST) / "manifest.csv"
    east = shutil.copy(manifest, tmp_path / "mall/east.csv")
    assert [site.name for site in load_datasets([manifest, east])] == ["mall", "mall-east"]


@pytest.mark.parametrize("name", ["manifest.csv.csv", "Manifest.xlsx"])
def test_folder_names_do_not_stand_in_for_a_misnamed_manifest(tmp_path, name):
    person_folders(tmp_path / "photos", range(3))
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"{name} is not read"):
        load_dataset(tmp_path)


def test_one_camera_can_be_trained_on_and_says_why_it_cannot_be_scored(tmp_path):
    dataset = load_dataset(site(tmp_path, *TRAIN, TEST[0], "g.png,x,1,a,gallery"))
    require_usable(dataset, dataset.train)
    assert "not scored" in notes(dataset)[0] and "another camera" in notes(dataset)[0]
    assert describe(dataset)["query"] == {"images": 1, "people": 1}


def test_a_site_with_nothing_to_train_on_or_score_is_refused(tmp_path):
    dataset = load_dataset(site(tmp_path, TEST[0], "g.png,y,2,a,gallery"))
    with pytest.raises(InputError, match="No query's person is in the gallery"):
        require_usable(dataset, dataset.test)


def test_an_old_site_is_scored_the_same_without_its_training_photos_or_rows(tmp_path):
    whole = load_dataset(site(tmp_path, "a.png,a,0,0,train", *TEST))
    expected = fingerprint(whole, whole.test)
    (tmp_path / "a.png").unlink()
    require_usable(load_dataset(tmp_path), whole.test)
    with pytest.raises(InputError, match=r"a\.png cannot be read"):
        require_usable(whole, whole.train)
    trimmed = load_dataset(site(tmp_path, *TEST))
    assert fingerprint(trimmed, trimmed.test) == expected


def test_a_fingerprint_changes_with_pixels_labels_and_parts(tmp_path):
    def of_site():
        dataset = load_dataset(tmp_path)
        return fingerprint(dataset, dataset.test)

    seen = set()
    other = "h.png,x,3,a,gallery"
    for row in (other, "h.png,y,3,a,gallery", "h.png,x,1,a,gallery", "h.png,x,3,a,query"):
        site(tmp_path, *TEST, row)
        seen.add(of_site())
    write_photo(tmp_path / "h.png", person=5)
    assert len(seen | {of_site()}) == 5


def test_a_made_split_is_disjoint_and_survives_adding_and_deleting_people(tmp_path):
    first = load_dataset(person_folders(tmp_path, range(40)))
    tested, trained = names(first, first.test), names(first, first.train)
    assert len(tested) + len(trained) == len(tested | trained) == 40
    assert 5 <= len(tested) <= 15 and "seed 0" in first.protocol
    for person in trained:
        shutil.rmtree(tmp_path / person)
    old = load_dataset(tmp_path)
    assert fingerprint(old, old.test) == fingerprint(first, first.test)
    grown = load_dataset(person_folders(tmp_path, range(80)))
    assert tested < names(grown, grown.test) and trained < names(grown, grown.train)


def test_a_saved_split_loads_as_the_folder_did(tmp_path):
    before = load_dataset(person_folders(tmp_path, range(8)))
    save_split(tmp_path, tmp_path / "manifest.csv")
    after = load_dataset(tmp_path)
    assert after.release == "manifest"
    for part in ("train", "test"):
        assert fingerprint(after, getattr(after, part)) == fingerprint(
            before, getattr(before, part)
        )
    with pytest.raises(InputError, match="exists"):
        save_split(tmp_path, tmp_path / "manifest.csv")


def test_person_folders_inside_a_wrapper_or_inside_splits(tmp_path):
    person_folders(tmp_path / "wrapped/photos", range(6))
    wrapped = load_dataset(tmp_path / "wrapped")
    assert (wrapped.name, len(set(wrapped.person_names))) == ("wrapped", 6)
    person_folders(tmp_path / "split/train", range(3))
    person_folders(tmp_path / "split/test", range(3, 5))
    split = load_dataset(tmp_path / "split")
    assert names(split, split.train) == {"person 0", "person 1", "person 2"}
    assert names(split, split.headline.query) == {"person 3", "person 4"}


def test_a_market_style_folder_is_not_market1501(tmp_path):
    top = write_miniature(tmp_path, "market1501").rename(tmp_path / "market")
    (top / "gt_query").rmdir()
    dataset = load_dataset(top)
    assert (dataset.name, dataset.known) == ("market", False)
    assert "-1" not in dataset.person_names
    assert len(set(dataset.labels.cameras)) == 3
    assert describe(dataset)["train"] == {"images": 16, "people": 8}


@pytest.mark.parametrize(
    "paths",
    [["1.png", "2.png"], ["cam1/ann/1.png", "cam2/ann/1.png"], ["train/1.png", "test/2.png"]],
)
def test_an_unknown_layout_is_not_guessed(tmp_path, paths):
    with pytest.raises(InputError, match=r"Add a manifest\.csv"):
        load_dataset(photos_at(tmp_path, paths))
