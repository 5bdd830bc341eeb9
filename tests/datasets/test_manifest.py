import unicodedata

import pytest

from cmlreid_jax.datasets.listing import Photo
from cmlreid_jax.datasets.manifest import read_manifest, write_manifest
from cmlreid_jax.errors import InputError

CLEAN = """path,person,camera,outfit,split
img/a 1.png,007,1,red,train
img/b.png,Zoe Núñez,1,red,query
img/c.png,Zoe Núñez,2,grey,gallery
"""
PHOTOS = [
    Photo("img/a 1.png", "007", "1", "red", "train"),
    Photo("img/b.png", "Zoe Núñez", "1", "red", "query"),
    Photo("img/c.png", "Zoe Núñez", "2", "grey", "gallery"),
]
HEADER, *ROWS = CLEAN.splitlines()
AS_SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace(HEADER, "PATH,Person ID,camera_id,Outfit,Split"),
    "value case": CLEAN.replace("red,query", "Red,Query"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '", "') + '"' for line in CLEAN.splitlines()),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": 'The "north door; path, and people,,,\n\n' + CLEAN,
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "rows reversed": "\n".join([HEADER, *ROWS[::-1]]),
    "columns reversed": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "two files joined": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / "manifest.csv")

    return read


@pytest.mark.parametrize("form", AS_SAVED)
def test_as_people_save_it(read, form):
    assert read(AS_SAVED[form]) == (PHOTOS, [])


def test_absolute_paths_inside_the_folder_become_relative(read, tmp_path):
    assert read(CLEAN.replace("img/", f"{tmp_path}/img/")) == (PHOTOS, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        (HEADER, "lists no photos"),
        (CLEAN.replace("person", "who"), "no header row with the columns path and person"),
        (CLEAN.replace("camera", "cam"), "'cam' and none called 'camera'"),
        (CLEAN.replace("outfit", "outift"), "'outift' and none called 'outfit'"),
        (CLEAN.replace("outfit", "clothes_id"), "'clothes_id' and none called 'outfit'"),
        (CLEAN.replace("camera", "Camera number"), "'Camera number' and none called 'camera'"),
        (CLEAN.replace("split", "subset"), "'subset' and none called 'split'"),
        (CLEAN.replace("camera", "Person"), "more than one person column"),
        (CLEAN.replace("007", ""), "line 2: the person is empty"),
        ("Title\n\n" + CLEAN.replace("query", "val"), "line 5: the split is 'val'"),
        (CLEAN.replace("query", ""), "line 3: the split is empty"),
        (CLEAN.replace("grey", ""), "line 4: the outfit is unknown"),
        (CLEAN.replace("007", "Bond, James"), "line 2: it has more cells"),
        (CLEAN.replace("007", '"007'), "line 2: .*quote left open"),
        (CLEAN.replace("c.png", "b.png"), "line 4: img/b.png has other labels on line 3"),
    ],
)
def test_ambiguity_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=rf"manifest\.csv.*{message}"):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_told_the_way_out(read, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(CLEAN, encoding)


def test_what_is_passed_over_is_remarked_on(read):
    photos, remarks = read("path,person,site\na.png,007,x\nb.png,7,x\na.png,007,x\n")
    assert photos == [Photo("a.png", "007"), Photo("b.png", "7")]
    assert [remark.split(": ")[1] for remark in remarks] == ["site.", "line 4.", "007 / 7."]


def test_a_person_who_looks_unlabelled_is_remarked_on(read):
    _, (remark,) = read("path,person\na.png,Unknown\nb.png,-1\nc.png,ann\n")
    assert "counts as one person: -1, Unknown." in remark


def test_a_written_manifest_reads_back_and_holds_no_formula(tmp_path):
    photos = [Photo("-a.png", "=1+1", split="train"), Photo("b,c.png", 'Zoë "Z"', split="query")]
    write_manifest(tmp_path / "m.csv", photos)
    assert "\n'-a.png,'=1+1,train\n" in (tmp_path / "m.csv").read_text("utf-8")
    assert read_manifest(tmp_path / "m.csv") == (photos, [])
