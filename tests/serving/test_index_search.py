import json
import os
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from cmlreid_jax import Index, InputError
from cmlreid_jax.serving import index as index_module
from cmlreid_jax.serving import store
from tests.support import cmlreid


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "Ann's people"


@pytest.fixture
def index(folder, encoder, gallery, monkeypatch):
    """The gallery, in several parts."""
    monkeypatch.setattr(index_module, "PHOTOS_PER_STEP", 2)
    monkeypatch.setattr(store, "PART_ROWS", 4)
    assert Index(folder).add(encoder, gallery) == (9, 0, 0)
    return Index(folder)


@pytest.mark.parametrize("k", [1, 5, 100])
def test_search_equals_a_plain_sort(index, encoder, gallery, draw, tmp_path, k):
    queries = [draw(tmp_path / f"{seed}.png", seed) for seed in (4, 20, 21)]
    files = sorted(gallery.rglob("*.png"))
    similarities = encoder.embed(queries) @ encoder.embed(files).T
    for matches, row in zip(index.search(encoder, queries, k), similarities, strict=True):
        best = np.argsort(-row)[:k]
        assert [match.path for match in matches] == [str(files[column]) for column in best]
        np.testing.assert_allclose([match.similarity for match in matches], row[best], atol=1e-5)


def test_only_new_and_changed_photos_are_embedded(index, encoder, gallery, draw, monkeypatch):
    changed, embedded, embed = gallery / "bob/6.png", [], encoder.embed
    old, times = changed.read_bytes(), changed.stat()
    os.utime(draw(changed, 30), ns=(times.st_atime_ns, times.st_mtime_ns))
    new = draw(gallery / "bob/new.png", 31)
    (gallery.parent / "link").symlink_to(gallery)
    with monkeypatch.context() as patch:
        patch.chdir(gallery.parent)
        patch.setattr(
            encoder, "embed", lambda paths, **_: embedded.extend(paths) or embed(embedded)
        )
        assert index.add(encoder, ["gallery", "link", "link/bob/../bob/new.png"]) == (1, 1, 8)
    assert embedded == [str(changed), str(new)]
    assert len(index.paths()) == 10
    (now,), before = index.search(encoder, [changed, old], 1, threshold=0.99999)
    assert (now.path, before) == (str(changed), [])


def test_erasing_a_person_leaves_no_trace_and_spares_the_others(index, folder, encoder, gallery):
    def on_disk():
        return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())

    query = (gallery / "alice/0.png").read_bytes()
    traces = [b"alice/"] + [row.tobytes() for row in encoder.embed(gallery.glob("alice/*"))]
    assert all(trace in on_disk() for trace in traces)
    assert "alice/" in index.search(encoder, query)[0][0].path
    for part in list(folder.glob("parts/*")):  # as a killed writer leaves them
        shutil.copy(part, part.with_name(f".{part.name}"))
    shutil.rmtree(gallery / "alice")

    assert cmlreid("index", "remove", folder, gallery / "alice") == 0
    assert not any(trace in on_disk() for trace in traces)
    left = sorted(match.path for match in index.search(encoder, query)[0])
    assert left == sorted(map(str, gallery.rglob("*.png")))
    assert index.remove(gallery) == 6
    assert index.search(encoder, query) == [[]]


def test_removing_a_folder_follows_its_links(index, encoder, gallery, draw, tmp_path):
    (gallery / "bob/more").symlink_to(draw(tmp_path / "elsewhere/1.png", 40).parent)
    assert index.add(encoder, gallery).new == 1
    assert index.remove([gallery / "bob", gallery / "bob/7.png", gallery / "alice/0.png"]) == 5


def test_encoders_never_mix_and_the_message_mends_it(index, older_encoder, gallery):
    index.set_threshold(0.5)
    query = gallery / "bob/6.png"
    with pytest.raises(InputError, match="cannot be mixed"):
        index.search_embeddings(older_encoder.embed(query), older_encoder.fingerprint)
    with pytest.raises(InputError, match="cannot be mixed"):
        index.search(older_encoder, query)
    with pytest.raises(InputError, match="cannot be mixed") as refusal:
        index.add(older_encoder, gallery)

    assert cmlreid(*shlex.split(str(refusal.value).splitlines()[-1])[1:]) == 0
    ((best,),) = index.search(older_encoder, query, 1)
    assert best == (str(query), pytest.approx(1, abs=1e-6))
    assert (index.describe()["task"], index.describe()["threshold"]) == (1, None)
    assert index.load_encoder().fingerprint == older_encoder.fingerprint


def test_rebuilding_drops_missing_photos_only_when_told(index, encoder, gallery):
    index.set_threshold(0.5)
    (gallery / "bob/6.png").unlink()
    with pytest.raises(InputError, match=r"bob/6\.png.*--drop-missing"):
        index.rebuild(encoder)
    assert len(index.paths()) == 9
    index.rebuild(encoder, drop_missing=True)
    assert (index.describe()["photos"], index.describe()["threshold"]) == (8, 0.5)


def test_a_threshold_answers_no_match(index, folder, gallery, draw, tmp_path, capsys):
    known, stranger = gallery / "bob/6.png", draw(tmp_path / "stranger.png", 50)

    def search(*options):
        capsys.readouterr()
        assert cmlreid("search", folder, known, stranger, *options) == 0
        return capsys.readouterr().out

    assert cmlreid("index", "threshold", folder, 0.9999) == 0
    found = json.loads(search("--json", "--picture", tmp_path / "x.png"))
    assert found["threshold"] == 0.9999
    assert found["results"] == [
        {"query": str(known), "matches": [{"path": str(known), "similarity": pytest.approx(1)}]},
        {"query": str(stranger), "matches": []},
    ]
    sheet = np.asarray(Image.open(tmp_path / "x.png"))
    tile = Image.open(known).resize((96, 192), Image.BICUBIC)
    np.testing.assert_array_equal(sheet[8:200, 136:232], tile)
    assert "no match" in search()
    assert "no match" not in search("--threshold", -1)
    assert cmlreid("index", "threshold", folder, "none") == 0
    assert index.describe()["threshold"] is None


def test_odd_file_names_stay_text(index, folder, encoder, draw, tmp_path, capsys):
    odd = draw(tmp_path / "a\n\x1b[2J é.png", 60)
    index.add(encoder, odd)
    assert index.search(encoder, odd)[0][0].path == str(odd)
    assert cmlreid("index", "list", folder) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 10 and all(map(str.isprintable, lines))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("index add new gallery", "--run RUN"),
        ("index add new damaged.png --run RUN", "damaged.png is not a usable image"),
        ("index add gallery gallery --run RUN", "is not an index, and is in use"),
        ("index add INDEX absent", "absent does not exist"),
        ("index remove new gallery", "is not an index"),
        ("index remove INDEX gallery/bob gallery/alic", "no photo at gallery/alic,"),
        ("index remove INDEX ''", "A path is empty"),
        ("index threshold INDEX 60", "from -1 to 1"),
        ("search INDEX gallery --threshold nan", "from -1 to 1"),
        ("search INDEX gallery -k 0", "at least 1"),
        ("search INDEX gallery/bob --picture gallery/bob/6.png", "would overwrite the photo"),
        ("search INDEX gallery --picture x.txt", "must end in"),
        ("search INDEX gallery --picture x.png -k 51", "up to 100 queries with 50"),
    ],
)
def test_bad_input_changes_nothing(
    line, message, index, folder, tiny_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "damaged.png").write_text("text")
    before = index.describe(), sorted(tmp_path.rglob("*"))
    places = {"INDEX": folder, "RUN": tiny_run}
    assert cmlreid(*(places.get(word, word) for word in shlex.split(line))) == 2
    assert message in capsys.readouterr().err
    assert (index.describe(), sorted(tmp_path.rglob("*"))) == before


def test_the_benchmarks_index_finds_what_faiss_finds(monkeypatch):
    pytest.importorskip("faiss")
    from benchmarks import search

    monkeypatch.setattr(store, "PART_ROWS", 1000)
    assert search.measure(photos=4000, width=16, queries=5)["same_matches"]
