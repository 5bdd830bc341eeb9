import json
import shutil
import socket
import sys
from dataclasses import replace

import numpy as np
import pytest

from cmlreid_jax.cli.main import main
from cmlreid_jax.datasets.checks import report, require_usable
from cmlreid_jax.datasets.images import open_image
from cmlreid_jax.datasets.load import find_dataset, load_dataset
from cmlreid_jax.datasets.prepared import write_prepared
from cmlreid_jax.datasets.summary import fingerprint
from cmlreid_jax.errors import InputError
from tests.miniatures import write_miniature, write_photo


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network in tests")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert attempts == []


def prepare(folder, out, *options):
    return main(["prepare-data", str(folder), "--out", str(out), *options])


@pytest.fixture
def packed(tmp_path):
    assert prepare(write_miniature(tmp_path, "ltcc"), tmp_path / "packed") == 0
    return tmp_path / "packed"


def own_site(root):
    for person in range(8):
        for number in range(2):
            write_photo(root / f"Süd/Zoë {person}/{number}.png", person)
    return root / "Süd"


@pytest.mark.parametrize("name", ["prcc", "viper", "sensereid", "own"])
@pytest.mark.parametrize("options", [{}, {"max_train_people": 3, "all_splits": True}])
def test_a_prepared_copy_equals_its_folder(tmp_path, capsys, name, options):
    folder = own_site(tmp_path) if name == "own" else write_miniature(tmp_path, name)
    assert prepare(folder, tmp_path / "packed", "--json") == 0
    assert json.loads(capsys.readouterr().out)["out"] == str(tmp_path / "packed")
    original, copy = (load_dataset(path, **options) for path in (folder, tmp_path / "packed"))
    rows = np.arange(len(original.paths))
    assert report(copy, rows) == report(original, rows)
    assert fingerprint(copy, rows) == fingerprint(original, rows)
    np.testing.assert_equal(vars(copy.labels), vars(original.labels))
    for setting, trials in original.settings.items():
        np.testing.assert_equal(list(map(vars, copy.settings[setting])), list(map(vars, trials)))
    assert "tensorflow" not in sys.modules


def test_tfds_and_grain_read_it_on_their_own(packed, tmp_path):
    import grain
    import tensorflow_datasets as tfds

    source = tfds.builder_from_directory(packed).as_data_source("train")
    record = grain.MapDataset.source(source)[7]
    original = (tmp_path / "LTCC_ReID" / record["path"].decode()).read_bytes()
    assert len(source) == 30
    np.testing.assert_array_equal(record["image"], np.asarray(open_image(original, "")))


def test_the_data_root_prefers_the_prepared_copy(packed):
    assert find_dataset(packed.parent, "ltcc") == packed


def test_training_records_can_be_deleted(packed):
    for file in packed.glob("*-train.array_record*"):
        file.unlink()
    dataset = load_dataset(packed)
    require_usable(dataset, dataset.test)
    with pytest.raises(InputError, match="damaged or incomplete"):
        require_usable(dataset, dataset.train)


@pytest.mark.parametrize("pattern", ["*-test.array_record*", "*.json"])
def test_a_copy_cut_short_is_named(packed, tmp_path, pattern):
    for index, file in enumerate(packed.glob(pattern)):
        copy = shutil.copytree(packed, tmp_path / f"copy{index}")
        (copy / file.name).write_bytes(file.read_bytes()[:100])
        with pytest.raises(InputError, match=f"copy{index}"):
            dataset = load_dataset(copy)
            require_usable(dataset, dataset.test)


def test_nothing_is_overwritten_or_left_half_written(tmp_path, capsys):
    folder = write_miniature(tmp_path, "ltcc")
    assert prepare(folder, folder) == 2
    assert "exists" in capsys.readouterr().err

    def fail(row):
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_prepared(replace(load_dataset(folder), read=fail), tmp_path / "packed")
    min(folder.glob("test/*")).write_bytes(b"")
    assert prepare(folder, tmp_path / "packed") == 2
    assert list(tmp_path.iterdir()) == [folder]
