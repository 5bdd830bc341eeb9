from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmlreid_jax.config.settings import Augmentation, BatchShape
from cmlreid_jax.datasets.load import load_dataset
from cmlreid_jax.errors import InputError
from cmlreid_jax.pipeline.augment import augment
from cmlreid_jax.pipeline.photos import TrainingPhotos
from cmlreid_jax.pipeline.prefetch import prefetched
from cmlreid_jax.pipeline.sampling import Sampler

NONE = Augmentation(flip=0.0, padding=0, erasing=0.0)
IMAGES = np.random.default_rng(0).integers(1, 256, (64, 32, 16, 3), np.uint8)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 7), min_size=3, max_size=12), st.integers(0, 1000))
def test_a_batch_is_p_people_with_k_photos(counts, step):
    people = np.random.default_rng(step).permutation(np.repeat(np.arange(len(counts)), counts))
    rows = Sampler(people, BatchShape(3, 4), (0, 1, 2)).rows(step).reshape(3, 4)
    assert len(set(people[rows[:, 0]])) == 3
    for group in rows:
        (person,) = set(people[group])
        assert len(set(group)) == min(4, counts[person])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 7), min_size=3, max_size=12), st.integers(0, 1000))
def test_varied_views_repeat_no_camera_while_another_is_left(counts, step):
    random = np.random.default_rng(step)
    people = random.permutation(np.repeat(np.arange(len(counts)), counts))
    cameras = random.integers(0, 5, (len(people), 1))
    for group in Sampler(people, BatchShape(3, 4), (0,), cameras).rows(step).reshape(3, 4):
        (person,) = set(people[group])
        assert len(set(group)) == min(4, counts[person])
        assert len(np.unique(cameras[group])) == min(4, len(np.unique(cameras[people == person])))


def test_varied_views_differ_in_camera_and_outfit_at_once_and_use_every_photo():
    views = np.array([(camera, outfit) for camera in (0, 1) for outfit in (0, 1, 2)] * 2)
    sampler = Sampler(np.repeat([0, 1], 6), BatchShape(2, 2), (0,), views)
    pairs = np.concatenate([sampler.rows(step) for step in range(40)]).reshape(-1, 2)
    assert (views[pairs[:, 0]] != views[pairs[:, 1]]).all()
    assert set(pairs.ravel()) == set(range(12))


def test_a_pass_sees_everyone_once_and_depends_only_on_seed_and_step():
    people = np.repeat(np.arange(12), 5)
    sampler = Sampler(people, BatchShape(4, 2), (0,))
    with prefetched(sampler.rows, range(300)) as batches:
        threaded = np.stack(list(batches))
    assert Counter(people[threaded[3:6].ravel()]) == dict.fromkeys(range(12), 2)
    assert set(threaded.ravel()) == set(range(60))
    assert (Sampler(people, BatchShape(4, 2), (0,)).rows(200) == threaded[200]).all()
    assert (Sampler(people, BatchShape(4, 2), (1,)).rows(200) != threaded[200]).any()


def test_a_bad_photo_in_a_prefetch_thread_keeps_its_message():
    def make(number):
        raise InputError("a.jpg is bad")

    with pytest.raises(InputError) as error, prefetched(make, range(3)) as batches:
        next(batches)
    assert str(error.value) == "a.jpg is bad"


def test_the_cache_decodes_once_and_stays_within_its_bound(drawn_sites):
    site, reads = load_dataset(drawn_sites[0][0]), Counter()
    counted = replace(site, file=None, read=lambda row: (reads.update([row]), site.read(row))[1])
    photos = TrainingPhotos([counted], (32, 16), cache_bytes=10 * 32 * 16 * 3 + 5)
    everything = np.arange(len(photos))
    np.testing.assert_array_equal(photos.batch(everything), photos.batch(everything))
    assert Counter(reads.values()) == {1: 10, 2: len(photos) - 10}
    assert len(photos.cache) == 10


def test_pooled_sites_share_no_person_or_outfit(drawn_sites):
    site = load_dataset(drawn_sites[0][1])
    photos = TrainingPhotos([site, site], (32, 16), 0)
    assert sorted(set(photos.people)) == list(range(16))
    assert len(set(photos.outfits)) == len(set(zip(photos.people, photos.outfits, strict=True)))
    assert set(photos.states) == {1}


def augmented(**changes):
    return np.asarray(
        jax.jit(augment, static_argnums=2)(jax.random.key(0), IMAGES, replace(NONE, **changes))
    )


def test_flips():
    result = augmented(flip=0.5)
    flipped = (result == IMAGES[:, :, ::-1]).all((1, 2, 3))
    assert (flipped ^ (result == IMAGES).all((1, 2, 3))).all() and 20 < flipped.sum() < 44


def test_padding_scales_with_the_image():
    padded = np.pad(IMAGES, ((0, 0), (2, 2), (2, 2), (0, 0)))  # 16 at a height of 256
    windows = np.lib.stride_tricks.sliding_window_view(padded, (32, 16), (1, 2))
    matches = (windows == augmented(padding=16).transpose(0, 3, 1, 2)[:, None, None]).all((3, 4, 5))
    assert (matches.sum((1, 2)) == 1).all()
    assert matches.any((0, 1)).all() and matches.any((0, 2)).all()


def test_erasing_changes_one_rectangle():
    changed = (augmented(erasing=0.5) != IMAGES).any(-1)
    erased = changed[changed.any((1, 2))]
    assert 20 < len(erased) < 44
    assert (erased == erased.any(2)[:, :, None] & erased.any(1)[:, None, :]).all()
    assert erased.mean((1, 2)).min() > 0.01 and erased.mean((1, 2)).max() < 0.37
