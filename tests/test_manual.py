"""Runs the commands of the README and of the engineer's guide, with `tiny` in place of `quick`."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from cmlreid_jax.cli.main import COMMANDS
from tests.support import FEW_STEPS_PLUS, cmlreid

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data/README.md"]


def examples(page):
    return re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_and_then_the_guide_run_as_written(tmp_path, drawn_sites, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learned, _ = drawn_sites
    for name, site in zip(("street", "campus", "lobby"), learned, strict=False):
        shutil.copytree(site, f"sites/{name}")
    photo = min(p for p in learned[0].rglob("*") if p.suffix in (".png", ".jpg"))
    Path("gallery").mkdir()
    shutil.copy(photo, "gallery")
    shutil.copy(photo, "query.jpg")
    for language, code in examples("README.md") + examples("docs/add-a-site.md"):
        if language == "python":
            exec(code, {})
            continue
        for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "cmlreid" and "paper" not in " ".join(words):
                assert cmlreid(*(FEW_STEPS_PLUS if w == "quick" else w for w in words)) == 0
    assert Path("runs/v2/encoders/task-3").is_dir() and Path("encoder-v2.stablehlo").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_command_is_listed():
    page = (ROOT / "docs/commands.md").read_text()
    assert [name for name in COMMANDS if f"`{name} " not in page] == []
