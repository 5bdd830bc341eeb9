"""cmlreid-plus, as a user runs it."""

import shutil
from collections import Counter

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from cmlreid_jax.clip.image_tower import ImageTower
from cmlreid_jax.config.load import load_settings
from cmlreid_jax.datasets.load import load_dataset
from cmlreid_jax.methods import whitening
from cmlreid_jax.methods.stage import Batch
from cmlreid_jax.pipeline.photos import TrainingPhotos
from cmlreid_jax.training.feeding import Feeder
from cmlreid_jax.workdir.checkpoints import load_encoder
from cmlreid_jax.workdir.layout import Workdir
from tests.support import FEW_STEPS, FEW_STEPS_PLUS, cmlreid, flat, saved_state, train

WHITENING_ONLY = f"{FEW_STEPS},retention.whitening=2"


def features(run, task, site):
    """(the encoder's outputs for the site's training photos, their people)."""
    model, encoder = load_encoder(run, task)
    photos = TrainingPhotos([load_dataset(site)], model.size, 0)
    pixels = photos.batch(np.arange(len(photos)))
    outputs = ImageTower(model.shapes).apply({"params": encoder}, pixels).projected
    return np.asarray(outputs, float), photos.people


def scatter(values, people):
    total = sum(np.cov(values[people == p].T) * (np.sum(people == p) - 1) for p in set(people))
    return total / np.linalg.eigvalsh(total).mean()


@pytest.fixture(scope="module")
def whitened_run(tmp_path_factory, drawn_sites):
    workdir = tmp_path_factory.mktemp("whitened")
    assert train(workdir, drawn_sites[0][:2], config=WHITENING_ONLY) == 0
    return workdir


@pytest.fixture(scope="module")
def third_site_added(tmp_path_factory, tiny_run, drawn_sites):
    workdir, site = tmp_path_factory.mktemp("third"), drawn_sites[0][2]
    assert cmlreid("train", "--from", tiny_run, "--workdir", workdir, "--data", site) == 0
    return workdir


@pytest.mark.parametrize(
    ("config", "method"),
    [("paper", "cmlreid"), *((name, "cmlreid-plus") for name in ("full", "quick", "tiny"))],
)
def test_it_is_the_default_outside_the_paper(config, method):
    assert load_settings(config).method == method


def test_whitening_gives_the_mahalanobis_distance_of_both_sites(
    whitened_run, tiny_run, drawn_sites
):
    first, second = drawn_sites[0][:2]
    old, new = features(tiny_run, 1, first), features(tiny_run, 2, second)
    drift = new[0].mean(0) - features(tiny_run, 1, second)[0].mean(0)
    centre = (old[0].mean(0) + drift + new[0].mean(0)) / 2
    inverse = np.linalg.inv(np.eye(32) + 2 * (scatter(*old) + scatter(*new)) / 2)
    expected = cdist(new[0], np.vstack([new[0], centre]), "mahalanobis", VI=inverse)
    served, _ = features(whitened_run, 2, second)
    distances = cdist(served, np.vstack([served, np.zeros(32)]))
    np.testing.assert_allclose(distances, expected, rtol=2e-3, atol=1e-4)


def test_the_analyses_read_f_v_from_before_the_whitening(whitened_run, tiny_run):
    ours, plain = (
        flat(Workdir(run).results()["tasks"][1]["analyses"]["projection_weights"])
        for run in (whitened_run, tiny_run)
    )
    assert len(ours) == 4
    np.testing.assert_allclose(list(ours.values()), list(plain.values()), atol=1e-4)


def test_a_method_without_whitening_goes_on_from_the_plain_encoder(
    tmp_path, whitened_run, third_site_added, drawn_sites
):
    more = ("--data", drawn_sites[0][2], "--config.retention.whitening=none")
    assert cmlreid("train", "--from", whitened_run, "--workdir", tmp_path, *more) == 0
    np.testing.assert_equal(saved_state(tmp_path), saved_state(third_site_added))


def test_fusion_by_state_knows_the_states_of_sites_that_are_not_at_hand(
    tmp_path, tiny_run, third_site_added, drawn_sites
):
    more = ("--config.retention.fusion=0.25", "--config.retention.fusion_by_state=true")
    data = ("--data", drawn_sites[0][2])
    assert cmlreid("train", "--from", tiny_run, "--workdir", tmp_path, *data, *more) == 0
    old, new, fused = (flat(load_encoder(run)[1]) for run in (tiny_run, third_site_added, tmp_path))
    for path in old:
        same_clothes = 0.25 * old[path] + 0.75 * new[path]
        np.testing.assert_allclose(fused[path], (same_clothes + old[path]) / 2, atol=1e-6)


def test_a_site_with_one_photo_a_person_only_centres():
    encoder = {"final_norm": {"bias": np.zeros(2)}, "projection": {"kernel": 2 * np.eye(2)}}
    batch = Batch(np.array([[1.0, 2], [3, 6]]), None, np.arange(2), None, None, None, None)
    params, memory = whitening.begin_site({"encoder": encoder}, {}, batch)
    params, _ = whitening.finish_site(1, params, memory, batch)
    np.testing.assert_allclose(params["encoder"]["final_norm"]["bias"], [-1, -2], rtol=1e-6)
    np.testing.assert_allclose(params["encoder"]["projection"]["kernel"], 2 * np.eye(2), rtol=1e-6)


def test_whole_photos_is_the_run_without_erasing(tmp_path, tiny_run, drawn_sites):
    for change in ("retention.whole_photos=true", "augmentation.erasing=0"):
        assert train(tmp_path / change, drawn_sites[0][:1], f"--config.{change}") == 0
    one, other = (flat(load_encoder(run)[1]) for run in tmp_path.iterdir())
    np.testing.assert_equal(one, other)
    erased = flat(load_encoder(tiny_run, 1)[1])
    assert not np.array_equal(one["projection/kernel"], erased["projection/kernel"])


def test_a_site_is_added_as_in_the_unbroken_run_and_no_photo_is_kept(tmp_path, drawn_sites):
    *learned, new, _ = drawn_sites[0]
    old = [shutil.copytree(site, tmp_path / "old" / site.name) for site in learned]
    manifest = old[1] / "manifest.csv"
    lines = manifest.read_text().splitlines(keepends=True)
    lines.remove(next(line for line in lines if "train" in line.strip().split(",")))
    manifest.write_text("".join(lines))
    assert train(tmp_path / "whole", [*old, new], config=FEW_STEPS_PLUS) == 0
    assert train(tmp_path / "first", old, config=FEW_STEPS_PLUS) == 0
    shutil.rmtree(tmp_path / "old")
    more = ("--data", new, "--workdir", tmp_path / "second")
    assert cmlreid("train", "--from", tmp_path / "first", *more) == 0
    first, second = saved_state(tmp_path / "first"), saved_state(tmp_path / "second")
    np.testing.assert_equal(second, saved_state(tmp_path / "whole"))
    # The third site has as many people as the second, and one photo more.
    assert {k: v.shape for k, v in first.items()} == {k: v.shape for k, v in second.items()}
    assert not any(leaf.dtype == np.uint8 or leaf.ndim > 3 for leaf in second.values())


def test_a_small_sites_photo_is_embedded_once_before_a_task_and_once_after(
    tmp_path, drawn_sites, monkeypatch
):
    counts, embed = Counter(), Feeder._embed

    def counting(feeder, encoder, rows):
        counts.update((feeder.name, row) for row in rows)
        return embed(feeder, encoder, rows)

    monkeypatch.setattr(Feeder, "_embed", counting)
    sites = drawn_sites[0][:2]
    assert train(tmp_path, sites, config=FEW_STEPS_PLUS) == 0
    assert list(counts.values()) == [2] * sum(len(load_dataset(site).train) for site in sites)
