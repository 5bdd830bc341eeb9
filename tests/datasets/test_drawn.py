import csv
from collections import Counter

import pytest
from PIL import Image

from cmlreid_jax.datasets.drawn import draw_sites


def rows_of(site):
    with (site / "manifest.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def files_in(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return draw_sites(tmp_path_factory.mktemp("drawn"), train_people=3, test_people=2)


def test_splits_and_photos(sites):
    learned, unseen = sites
    for site in learned + unseen:
        rows = rows_of(site)
        expected = Counter(query=2, gallery=4, train=12 if site in learned else 0)
        assert Counter(row["split"] for row in rows) == expected
        assert len({(row["person"], row["camera"]) for row in rows}) == len(rows)
        for row in rows:
            with Image.open(site / row["path"]) as photo:
                assert (photo.size, photo.mode) == ((64, 128), "RGB")


def test_clothing_states_alternate(sites):
    def changes_clothes(site):
        rows = rows_of(site)
        return len({(x["person"], x["outfit"]) for x in rows}) > len({x["person"] for x in rows})

    assert [changes_clothes(site) for site in sites[0]] == [False, True, False, True]
    assert [changes_clothes(site) for site in sites[1]] == [False, True]


def test_nobody_is_in_two_sites_or_in_both_training_and_test(sites):
    places = {
        (row["person"], site, row["split"] == "train")
        for site in sites[0] + sites[1]
        for row in rows_of(site)
    }
    assert len(places) == len({person for person, *_ in places}) == 4 * 5 + 2 * 2


def test_the_seed_alone_decides_the_files(tmp_path):
    def draw(seed):
        draw_sites(tmp_path, train_people=1, test_people=1, seed=seed)
        return files_in(tmp_path)

    first, other, again = draw(0), draw(1), draw(0)
    assert first == again
    assert all(first[name] != other.get(name) for name in first if name.suffix == ".png")
