"""An index under failures and several writers."""

import errno
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cmlreid_jax import Index, InputError
from cmlreid_jax.serving import index as index_module
from cmlreid_jax.serving.store import Store


def require_true_vectors(folder, *encoders):
    """Each path still leads to its own photo's vector. Returns the paths."""
    index = Index(folder)
    (encoder,) = (e for e in encoders if e.fingerprint == index.describe()["fingerprint"])
    found = index.search(encoder, index.paths(), 1, threshold=0.99999)
    assert [match.path for (match,) in found] == index.paths()
    return index.paths()


@pytest.mark.parametrize("change", ["add", "remove", "rebuild"])
def test_a_kill_at_any_write_loses_nothing(
    change, encoder, older_encoder, gallery, tmp_path, monkeypatch
):
    monkeypatch.setattr(index_module, "PHOTOS_PER_STEP", 2)
    index, snapshots, fsync = Index(tmp_path / "index"), [], os.fsync
    index.add(encoder, [gallery / "alice", gallery / "bob"])
    before = set(index.paths())
    act = {
        "add": lambda index: index.add(encoder, gallery),
        "remove": lambda index: index.remove(gallery / "alice"),
        "rebuild": lambda index: index.rebuild(older_encoder),
    }[change]

    def snapshot(descriptor):
        snapshots.append(shutil.copytree(tmp_path / "index", tmp_path / str(len(snapshots))))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", snapshot)
        act(index)
    after = set(index.paths())
    assert len(snapshots) > 2
    for left in snapshots:
        paths = set(require_true_vectors(left, encoder, older_encoder))
        assert before & after <= paths <= before | after
        if change == "remove" and paths == after:
            with pytest.raises(InputError, match="holds no photo"):
                act(Index(left))
        else:
            act(Index(left))
        assert set(Index(left).paths()) == after
        assert sum(len(np.load(file)) for file in left.glob("parts/*")) == 2 * len(after)


def test_a_full_disk_keeps_the_steps_that_were_done(encoder, gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(index_module, "PHOTOS_PER_STEP", 2)
    index, saves, save = Index(tmp_path / "index"), itertools.count(), np.save

    def fill_up(path, array):
        save(path, array)
        if next(saves) == 5:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "save", fill_up)
    with pytest.raises(OSError, match="No space"):
        index.add(encoder, gallery)
    assert index.add(encoder, gallery) == (5, 0, 4)
    assert len(require_true_vectors(tmp_path / "index", encoder)) == 9


def test_writers_at_once_keep_every_change_and_few_parts(encoder, draw, tmp_path):
    files = [draw(tmp_path / f"photos/{seed}.png", seed) for seed in range(24)]

    def write(number):
        index = Index(tmp_path / "index")
        index.add(encoder, [files[number], files[0]])
        assert index.search(encoder, files[number])[0][0].path == str(files[number])
        if number % 6 == 1:
            index.remove(files[number])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(24)))
    kept = sorted(str(file) for number, file in enumerate(files) if number % 6 != 1)
    assert require_true_vectors(tmp_path / "index", encoder) == kept
    assert len(list(tmp_path.glob("index/parts/*.vectors.npy"))) <= 6


def test_a_reader_survives_a_part_replaced_under_it(encoder, gallery, tmp_path, monkeypatch):
    Index(tmp_path / "index").add(encoder, gallery)
    map_part = Store._map

    def overtaken(store, name):
        monkeypatch.setattr(Store, "_map", map_part)
        Index(tmp_path / "index").remove(gallery / "bob")
        return map_part(store, name)

    monkeypatch.setattr(Store, "_map", overtaken)
    assert Index(tmp_path / "index").describe()["photos"] == 6


def test_a_damaged_or_later_index_is_refused_and_left_alone(encoder, gallery, tmp_path):
    folder = tmp_path / "index"
    Index(folder).add(encoder, gallery)
    files = sorted(folder.rglob("*"))
    os.truncate(next(folder.glob("parts/*.vectors.npy")), 200)
    with pytest.raises(InputError, match="cannot be read"):
        Index(folder).add(encoder, gallery)
    document = json.loads((folder / "index.json").read_text())
    (folder / "index.json").write_text(json.dumps({**document, "format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        Index(folder).remove(gallery)
    assert sorted(folder.rglob("*")) == files
