"""Runs the examples of docs/serving.md, and holds its lines for each export to the encoder."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import cmlreid

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text()
USE, EXPORT = PAGE.split("\n## Export\n")


def blocks(text):
    return re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)


def run_line(line):
    program, *arguments = shlex.split(line)
    if program == "rm":
        shutil.rmtree(arguments[-1])
    else:
        assert (program, cmlreid(*arguments)) == ("cmlreid", 0)


@pytest.fixture(autouse=True)
def as_the_page_assumes(tiny_run, drawn_sites, gallery, draw, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/site").symlink_to(tiny_run)
    Path("site").symlink_to(drawn_sites[0][0])
    draw(Path("query.jpg"), 1)


def test_embedding_and_searching():
    names = {}
    for language, code in blocks(USE):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run_line(line)
    assert names["matches"][0].path.endswith("alice/1.png")
    assert names["index"].describe()["photos"] == 6


@pytest.mark.parametrize(
    ("format", "heading", "library"),
    [
        ("onnx", "ONNX Runtime", "onnx"),
        ("stablehlo", "StableHLO", "jax"),
        ("safetensors", "PyTorch", "torch"),
    ],
)
def test_an_export_agrees_with_the_encoder(format, heading, library, encoder, gallery):
    pytest.importorskip(library)
    (_, commands), (_, preparing), *_ = blocks(EXPORT)
    (_, loading), *_ = blocks(EXPORT.split(f"### {heading}\n")[1])
    run_line(next(line for line in commands.splitlines() if format in line))
    names = {}
    exec(preparing, names)
    for count in (1, 7):
        names["photos"] = sorted(gallery.rglob("*.png"))[:count]
        exec(loading, names)
        found, expected = np.asarray(names["embeddings"]), encoder.embed(names["photos"])
        assert (found * expected).sum(1).min() >= 0.9999
        np.testing.assert_allclose(found, expected, atol=2e-5, strict=True)
    description = names["description"]
    assert (description["format_version"], description["fingerprint"]) == (1, encoder.fingerprint)
