import json
import shutil

import numpy as np
import pytest
from PIL import Image

from cmlreid_jax.cli.main import main
from cmlreid_jax.datasets.checks import require_usable
from cmlreid_jax.datasets.load import load_dataset
from cmlreid_jax.errors import InputError
from tests.miniatures import write_miniature


@pytest.fixture
def ltcc(tmp_path):
    return write_miniature(tmp_path, "ltcc")


@pytest.fixture
def check(capsys):
    def check(*arguments):
        status = main(["check-data", *map(str, arguments), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return check


def test_counts_stand_beside_the_official_ones(ltcc, capsys):
    assert main(["check-data", str(ltcc)]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "train 30 8 9,576 / 77" in text and "cloth-changing 14 12 14 1" in text
    assert "2 of 14 queries have no true match" in text and "No problems" in text


def test_every_bad_file_is_named_and_strays_are_counted(ltcc, check):
    cut, empty = sorted(ltcc.glob("train/*"))[:2]
    cut.write_bytes(cut.read_bytes()[:200])
    empty.write_bytes(b"")
    shutil.copy(min(ltcc.glob("query/*")), ltcc / "query/copy (2).png")
    for stray in ("test/Thumbs.db", "test/._008_1_c1_000002.png"):
        (ltcc / stray).touch()
    status, found = check(ltcc)
    assert status == 2
    named = [problem.partition(" is not")[0] for problem in found["problems"]]
    assert named == [str(path) for path in (ltcc / "query/copy (2).png", cut, empty)]
    assert "Stray files are skipped (1): test/Thumbs.db." in found["notes"]


def test_old_training_photos_can_be_left_unopened(ltcc, check):
    for file in ltcc.glob("train/*"):
        file.write_bytes(b"")
    status, found = check(ltcc, "--open", "test")
    assert (status, found["opened"]) == (0, 28)
    dataset = load_dataset(ltcc)
    with pytest.raises(InputError, match="lists the other 10"):
        require_usable(dataset, dataset.train)


def test_people_on_both_sides_are_a_problem(ltcc, check):
    shutil.copy(min(ltcc.glob("test/009_*")), ltcc / "train")
    status, found = check(ltcc, "--open", "none")
    assert status == 2 and "(1): 009." in found["problems"][0]


def test_the_contact_sheet_starts_with_the_first_training_photo(ltcc, tmp_path, check):
    first = min(ltcc.glob("train/*"))
    Image.new("RGB", (16, 32), (255, 0, 0)).save(first)
    assert check(ltcc, "--contact-sheet", tmp_path / "sheet.png")[0] == 0
    red = (np.asarray(Image.open(tmp_path / "sheet.png")) == (255, 0, 0)).all(axis=2)
    assert red.sum() == red[:200, :100].sum() == 128 * 64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["ltcc.zip"], "unpack an archive first"),
        (["LTCC_ReID", "--contact-sheet", "sheet.doc"], "must end in .png"),
        (["LTCC_ReID", "--write-manifest", "m.csv"], "needs no manifest"),
        (["LTCC_ReID", "--max-train-people", "-1"], "must be positive"),
    ],
)
def test_bad_arguments(ltcc, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(ltcc.parent)
    (ltcc.parent / "ltcc.zip").touch()
    assert main(["check-data", *arguments]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and printed.out == ""
