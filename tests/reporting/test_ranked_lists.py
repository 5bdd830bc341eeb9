import shutil
from dataclasses import replace

import numpy as np
import pytest

from cmlreid_jax.datasets.load import load_dataset
from cmlreid_jax.datasets.table import Labels, Trial
from cmlreid_jax.experiments import ranked_page
from cmlreid_jax.experiments.ranked_lists import rank_gallery, scorable_queries, top_matches
from cmlreid_jax.workdir.layout import Workdir
from tests.support import cmlreid


@pytest.mark.parametrize("k", [3, 100])
def test_matches_equal_a_plain_sort_without_the_junk(drawn_sites, k):
    random = np.random.default_rng(0)
    people, cameras, outfits = random.integers(0, 3, (3, 50), np.int32)
    trial = Trial(np.arange(10, 20), np.arange(20, 50), "cloth-changing")
    dataset = replace(
        load_dataset(drawn_sites[0][0]),
        labels=Labels(people, cameras, outfits),
        settings={"cloth-changing": (trial,)},
    )
    features = random.normal(size=(50, 8)).astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    found = rank_gallery(dataset, features[10:], trial.query, k)
    for q, matches in zip(trial.query, found, strict=True):
        kept = [
            g
            for g in trial.gallery
            if people[g] != people[q] or (cameras[g] != cameras[q] and outfits[g] != outfits[q])
        ]
        assert list(matches) == sorted(kept, key=lambda g: -features[g] @ features[q])[:k]


def test_top_matches_give_the_runs_own_rank_5(tiny_run, drawn_sites):
    dataset = load_dataset(drawn_sites[0][1])
    queries, people = scorable_queries(dataset), dataset.labels.people
    lists = zip(queries, top_matches(tiny_run, dataset, queries, 5), strict=True)
    rate = 100 * np.mean([people[query] in people[matches] for query, matches in lists])
    scores = Workdir(tiny_run).results()["tasks"][-1]["scores"][dataset.name]
    assert rate == pytest.approx(scores["rank5"])


def test_the_pictures_keep_a_persons_name_as_text(tiny_run, drawn_sites, tmp_path):
    site = shutil.copytree(drawn_sites[0][0], tmp_path / "site")
    manifest = site / "manifest.csv"
    person = manifest.read_text().splitlines()[1].split(",")[1]
    manifest.write_text(manifest.read_text().replace(f",{person},", ",<script>,"))
    assert cmlreid("report", tiny_run, "--out", tmp_path / "out", "--ranked-lists", site) == 0
    page = (tmp_path / "out/ranked-lists.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == ranked_page.QUERIES * (1 + ranked_page.MATCHES)
    assert "&lt;script&gt;" in page and "<script" not in page
    assert "image/jpeg" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")
