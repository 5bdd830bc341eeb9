import csv
import re

import pytest

from tests.reporting.made_up import save, sequence
from tests.support import cmlreid

NAMES = ["<script>", "=1+1", "a_b&c", r"_$\oops$|[x]"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Drawing would fail on the last name if matplotlib took it for mathematics."""
    root = tmp_path_factory.mktemp("report")
    shorter = sequence(1, "encoder.schedule.epochs=1", names=NAMES, done=1)
    save(root, sequence(50, names=NAMES), sequence(54, "seed=1", names=NAMES), shorter)
    (root / "out").mkdir()
    for name in ("report.html", "setup-2-heat-map.png", "setup-3-table-1.csv", "table-8.tex"):
        (root / "out" / name).write_text("from before")
    (root / "out/ranked-lists.html").write_text("people's photos, from before")
    assert cmlreid("report", root, "--out", root / "out") == 0
    return root / "out"


def read(path):
    return path.read_text(encoding="utf-8-sig")


def test_the_page_is_self_contained_and_keeps_names_as_text(out):
    page = read(out / "report.html")
    assert "&lt;script&gt;" in page and "a_b&amp;c" in page and "<script" not in page
    assert re.findall(r'src="([^;"]*)', page) == ["data:image/png"] * 4
    assert "differs in encoder.schedule.epochs=1.0" in page and "is unfinished" in page


def test_csv_has_numbers_gaps_and_no_formula(out):
    rows = {row["Method"]: row for row in csv.DictReader(read(out / "table-1.csv").splitlines())}
    ours = rows["CMLReID"]
    assert (ours["'=1+1 mAP"], ours["'=1+1 mAP seeds"]) == ("48.0", "2")
    assert float(ours["a_b&c mAP sd"]) == pytest.approx(8**0.5)
    assert rows["SFT"]["a_b&c mAP"] == ""
    for path in out.glob("*.csv"):
        assert not [c for row in csv.reader(read(path).splitlines()) for c in row if c[:1] == "="]


def test_latex_keeps_names_as_text(out):
    table = read(out / "table-1.tex")
    for text in (r"\textless{}script\textgreater{}", r"a\_b\&c", r"\_\$\textbackslash{}oops\$"):
        assert text in table
    assert r"CMLReID & 46.0 $\pm$ 2.8 &" in table and "SFT & -- &" in table
    for name in re.findall(r"\\input\{(.*)\}", read(out / "report.tex")):
        assert read(out / f"{name}.tex").isascii()


def test_markdown_keeps_names_as_text(out):
    text = read(out / "report.md")
    assert r"| &lt;script&gt; mAP |" in text and r"| a\_b&amp;c mAP |" in text
    assert r"| \_\$\\oops\$\|\[x\] mAP |" in text and "<" not in text


def test_only_figures_with_something_measured_are_kept(out):
    names = {"figure-3", "figure-4", "forgetting-curves", "heat-map"}
    for kind in ("png", "pdf"):
        assert {path.stem for path in out.glob(f"*.{kind}")} == names


def test_an_earlier_reports_tables_and_photos_go_and_other_files_stay(out):
    assert not (out / "ranked-lists.html").exists()
    assert not (out / "setup-3-table-1.csv").exists()
    assert read(out / "table-8.tex") == "from before"


def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, capsys):
    run = save(tmp_path, sequence(50)) / "run-0"
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/results.json").write_text('{"format_version": 1, "tasks": []}')
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/figure-3.pdf").touch()
    out = tmp_path / "out"
    for arguments, message in (
        ([tmp_path / "empty", "--out", out], "empty is not a run and holds none"),
        ([tmp_path / "absent", "--out", out], "absent is not a run"),
        ([tmp_path / "bad", "--out", out], "bad is a damaged run"),
        ([run, "--out", run], "is a run"),
        ([run, "--out", tmp_path / "thesis"], "figure-3.pdf may be your own"),
        ([run, "--out", run / "results.json"], "is a file"),
        ([run, "--out", out, "--ranked-lists", tmp_path / "empty"], "empty"),
    ):
        assert cmlreid("report", *arguments) == 2
        assert message in capsys.readouterr().err
    assert not out.exists() and [path.name for path in run.iterdir()] == ["results.json"]
