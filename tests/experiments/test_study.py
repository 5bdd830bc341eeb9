"""The top-5 study: making it, answering it in a browser, and tallying the answers."""

import base64
import csv
import io
import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from cmlreid_jax.datasets import summary
from cmlreid_jax.datasets.load import load_dataset
from cmlreid_jax.experiments.study import are_published, sample_queries
from cmlreid_jax.experiments.study_key import Entrant, Key, RankedList, read_key, write_key
from cmlreid_jax.serving.encoder import load
from tests.miniatures import write_miniature
from tests.support import cmlreid


@pytest.fixture(scope="module")
def runs(tiny_run, tmp_path_factory):
    """The run, and a copy that stops after its first task."""
    early = shutil.copytree(tiny_run, tmp_path_factory.mktemp("study") / "early-run")
    shutil.rmtree(early / "encoders/task-2")
    return [tiny_run, early]


def make(runs, sites, out, *more):
    return cmlreid("study", "make", *runs, "--data", *sites, "--out", out, *more)


@pytest.fixture(scope="module")
def study(runs, drawn_sites, tmp_path_factory):
    """3 SC and 3 CC queries for two runs: 12 lists."""
    out = tmp_path_factory.mktemp("study") / "out"
    assert make(runs, drawn_sites[0][:2], out, "--queries", 3) == 0
    return out


def page_data(folder):
    source = (folder / "study.html").read_text()
    return json.loads(re.search(r'type="application/json">(.*?)</script>', source)[1])


def test_key_holds_each_runs_top_five(study, runs, drawn_sites):
    key = read_key(study)
    assert [(entrant.run, entrant.task) for entrant in key.runs] == [
        (str(runs[0]), 2),
        (str(runs[1]), 1),
    ]
    assert (key.queries("SC"), key.queries("CC"), key.on_published_data) == (3, 3, False)
    checked = 0
    for run in runs:
        encoder = load(run)
        for site in drawn_sites[0][:2]:
            rows = list(csv.DictReader((site / "manifest.csv").read_text().splitlines()))
            person = {row["path"]: row["person"] for row in rows}
            gallery = [row["path"] for row in rows if row["split"] == "gallery"]
            vectors = dict(zip(person, encoder.embed([site / p for p in person]), strict=True))
            for ranked in key.lists:
                if (ranked.run, ranked.site) == (str(run), site.name):
                    closest = sorted(gallery, key=lambda p: -vectors[p] @ vectors[ranked.query])[:5]
                    assert ranked.matches == closest
                    assert ranked.holds_person == (person[ranked.query] in map(person.get, closest))
                    checked += 1
    assert checked == 12


def test_page_shows_the_keys_photos_and_gives_nothing_away(study, drawn_sites):
    key, data = read_key(study), page_data(study)
    assert set(data) == {"study", "version", "lists", "photos"}
    source = re.sub(r"base64,[\w+/=]+", "", (study / "study.html").read_text())
    secrets = {text for r in key.lists for text in (r.run, r.site, r.query, *r.matches)}
    assert not [secret for secret in {*secrets, "early-run", "://"} if secret in source]

    def small(file):
        return np.asarray(Image.open(file).convert("RGB").resize((16, 32)), float)

    shown = [small(io.BytesIO(base64.b64decode(uri.split(",")[1]))) for uri in data["photos"]]
    ranks = []
    for ranked, numbers in zip(key.lists, data["lists"], strict=True):
        site = drawn_sites[0][0].parent / ranked.site
        originals = np.stack([small(site / path) for path in (ranked.query, *ranked.matches)])
        errors = [np.abs(originals - shown[number]).mean((1, 2, 3)) for number in numbers]
        assert max(error.min() for error in errors) < 3
        query, *candidates = (error.argmin() for error in errors)
        assert (query, sorted(candidates)) == (0, [1, 2, 3, 4, 5])
        ranks.append(tuple(candidates))
    assert len(set(ranks)) > 1
    first_uses = dict.fromkeys(number for numbers in data["lists"] for number in numbers)
    assert list(first_uses) == list(range(len(shown)))


def test_seed_fixes_the_queries_and_not_the_order(study, runs, drawn_sites, tmp_path):
    assert make(runs, drawn_sites[0][1::-1], tmp_path, "--queries", 3) == 0
    first, second = read_key(study), read_key(tmp_path)
    assert sorted(first.lists, key=repr) == sorted(second.lists, key=repr)
    assert first.lists != second.lists  # One chance in 12!.
    assert first.study != second.study


def test_sampling_pools_each_states_scorable_queries(drawn_sites):
    street, office, park, _ = map(load_dataset, drawn_sites[0])
    people = street.labels.people.copy()
    stranger = street.headline.query[0]
    people[stranger] = people.max() + 1
    sites = [replace(street, labels=replace(street.labels, people=people)), office, park]

    everything = sample_queries(sites, 20, seed=0)
    assert {name: len(rows) for name, rows in everything.items()} == {
        "street": 5,
        "park": 6,
        "office": 6,
    }
    assert stranger not in everything["street"]
    some = sample_queries(sites, 4, seed=0)
    assert (len(some["office"]), sum(map(len, some.values()))) == (4, 8)
    assert some != sample_queries(sites, 4, seed=1)


def test_make_says_when_queries_run_short(runs, drawn_sites, tmp_path, capsys):
    assert make(runs, drawn_sites[0][:1], tmp_path) == 0
    out = capsys.readouterr().out
    assert "SC queries: 6 (the sites have no more" in out
    assert "CC queries: 0 (" in out


def test_make_refuses_bad_input_and_writes_nothing(study, runs, drawn_sites, tmp_path, capsys):
    site, out, key = drawn_sites[0][0], tmp_path / "new", (study / "key.json").read_bytes()
    for arguments, message in [
        ((runs, [site], study), "Use a new --out"),
        (([runs[0], f"{runs[0]}/"], [site], out), "given twice"),
        (([runs[0], site], [site], out), "is not a run"),
        ((runs, [site, site], out), "second site named 'street'"),
        ((runs, [site], out, "--queries", 0), "--queries must be at least 1"),
        ((runs, [site], study / "key.json"), "Cannot write"),
    ]:
        assert make(*arguments) == 2
        assert message in capsys.readouterr().err
    assert not out.exists()
    assert (study / "key.json").read_bytes() == key


# Run a's lists, two SC and one CC, and then run b's.
TRUTH = [True, False, True, True, True, False]
ANN = [True, True, False, True, True, False]
BOB = [False, False, False, True, False, True]


@pytest.fixture
def small_study(tmp_path):
    places = [(run, state) for run in ("a_b&c", "<script>") for state in ("SC", "SC", "CC")]
    lists = [
        RankedList(run, "site", state, "query.png", [], holds)
        for (run, state), holds in zip(places, TRUTH, strict=True)
    ]
    entrants = [Entrant("a_b&c", "sft", 4), Entrant("<script>", "cmlreid", 4)]
    write_key(tmp_path, Key("one", 0, False, entrants, lists))
    return tmp_path


def sheet(path, participant, answers, **changes):
    fields = {"format_version": 1, "study": "one", "participant": participant, "answers": answers}
    path.write_text(json.dumps(fields | changes))
    return path


def test_tally_by_hand(small_study, capsys):
    sheet(small_study / "ann.json", "Ann", ANN)
    sheet(small_study / "bob.json", "Bob", BOB)
    assert cmlreid("study", "tally", small_study, small_study, "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["participants"], result["left_out"]) == (["Ann", "Bob"], [])
    figures = [
        [run[state][name] for name in ("queries", "judged_top5", "true_top5", "agreement")]
        for run in result["runs"]
        for state in ("SC", "CC")
    ]
    assert figures == [[2, 50, 50, 50], [1, 0, 100, 0], [2, 75, 100, 75], [1, 50, 0, 50]]

    assert cmlreid("study", "tally", small_study, small_study) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "<script> cmlreid 75.0 ± 35.4 100.0 75.0 ± 35.4 50.0 ± 70.7 0.0 50.0 ± 70.7" in text
    assert "Published" not in text
    assert cmlreid("study", "tally", small_study, small_study, "--format", "latex") == 0
    assert r"a\_b\&c & sft & 50.0 $\pm$ 70.7 & 50.0 &" in capsys.readouterr().out


def test_table_has_gaps_and_labels_published_figures(small_study, capsys):
    key = read_key(small_study)
    only_sc = [replace(ranked, state="SC") for ranked in key.lists]
    write_key(small_study, replace(key, lists=only_sc, on_published_data=True))
    ann = sheet(small_study / "ann.json", "Ann", ANN)
    assert cmlreid("study", "tally", small_study, ann, "--format", "markdown") == 0
    text = capsys.readouterr().out.replace("\N{EN DASH}", "gap")
    assert "| &lt;script&gt; | cmlreid | 66.7 | 66.7 | 100.0 | gap | gap | gap |" in text
    assert "| Published | SFT | 85.2 | gap | gap | 68.5 | gap | gap |" in text


def test_only_whole_data_sets_count_as_the_papers(tmp_path, monkeypatch):
    sites = [load_dataset(write_miniature(tmp_path, n)) for n in ("market1501", "ltcc", "prcc")]
    assert not are_published(sites)
    monkeypatch.setattr(summary, "official_counts", summary.split_counts)
    assert are_published(sites) and not are_published(sites[:2])


def test_repeated_and_incomplete_files_are_named_and_left_out(small_study, capsys):
    ann = sheet(small_study / "ann.json", "Ann", ANN)
    again = sheet(small_study / "ann (1).json", " ann", ANN)
    partial = sheet(small_study / "bob.json", "Bob", [*BOB[:4], None, None])
    assert cmlreid("study", "tally", small_study, ann, again, partial, "--json") == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["participants"] == ["Ann"]
    assert err.splitlines() == [
        f"Left out {again}: it repeats {ann}.",
        f"Left out {partial}: 2 of 6 lists are unanswered.",
    ]
    assert cmlreid("study", "tally", small_study, partial) == 2
    assert "No answer file is complete" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"study": "two"}, "another study"),
        ({"participant": "ANN"}, "different answers"),
        ({"answers": BOB[:5]}, "not an answer file"),
        ({"answers": ["no"] * 6}, "not an answer file"),
        ({"participant": None}, "not an answer file"),
        ({"format_version": 2}, "format version 2"),
        ({"format_version": None}, "not a file that cmlreid wrote"),
    ],
)
def test_tally_refuses(small_study, capsys, changes, message):
    ann = sheet(small_study / "ann.json", "Ann", ANN)
    bob = sheet(small_study / "bob.json", **{"participant": "Bob", "answers": BOB, **changes})
    assert cmlreid("study", "tally", small_study, ann, bob) == 2
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert str(bob) in err


def test_tally_names_what_is_missing(small_study, capsys):
    for folder, answers, message in [
        (small_study / "elsewhere", small_study, "has no key.json"),
        (small_study, small_study, "There are no answers in"),
        (small_study, small_study / "typo.json", "There is no answer file"),
    ]:
        assert cmlreid("study", "tally", folder, answers) == 2
        assert message in capsys.readouterr().err


@pytest.fixture
def browser(tmp_path):
    """Headless Chromium, which downloads into tmp_path / "downloads"."""
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["headless", "no-first-run", f"user-data-dir={tmp_path / 'profile'}"]
    flags += [f"disable-{feature}" for feature in quiet] + ["no-sandbox"] * (os.geteuid() == 0)
    for flag in flags:
        options.add_argument(f"--{flag}")
    downloads = {"download.default_directory": str(tmp_path / "downloads")}
    options.add_experimental_option("prefs", downloads)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_a_participant_answers_by_keyboard(browser, study, tmp_path, capsys):
    from selenium.webdriver import ActionChains, Keys
    from selenium.webdriver.support.wait import WebDriverWait

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    def text():
        return browser.find_element("tag name", "main").text

    def on_screen():
        """The numbers of the lists that look like what is shown."""
        uris = browser.execute_script("return [...document.images].map((image) => image.src)")
        shown = [data["photos"].index(uri) for uri in uris]
        return [number for number, photos in enumerate(data["lists"]) if photos == shown]

    key, data = read_key(study), page_data(study)
    alone = shutil.copy(study / "study.html", tmp_path)
    browser.get(f"file://{alone}")
    press("<b>Yanny</b>", Keys.ENTER)
    assert "Answering as <b>Yanny</b>" in text()
    press(Keys.ARROW_RIGHT, Keys.ARROW_LEFT)  # There is no skipping, and nothing before the first.

    queries = []
    for place in range(12):
        assert f"Question {place + 1} of 12" in text()
        ranked = key.lists[on_screen()[0]]
        queries.append(ranked.query)
        right, wrong = "yn" if ranked.holds_person else "NY"
        if place == 2:  # A slip, which the next key corrects.
            press(wrong if ranked.state == "SC" else right, Keys.ARROW_LEFT)
        if place == 5:
            before = on_screen()
            browser.refresh()
            assert on_screen() == before
        press(right if ranked.state == "SC" else wrong)
    assert len(set(queries[:6])) == 6

    press(Keys.ENTER)
    [saved] = WebDriverWait(browser, 30, 0.1).until(
        lambda _: [path for path in tmp_path.glob("downloads/*.json") if path.stat().st_size]
    )
    capsys.readouterr()
    assert cmlreid("study", "tally", study, saved, "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["participants"] == ["<b>Yanny</b>"]
    for run in result["runs"]:
        assert (run["SC"]["agreement"], run["CC"]["agreement"]) == (100, 0)

    press(Keys.TAB, Keys.TAB, Keys.ENTER)
    browser.switch_to.alert.accept()
    browser.refresh()
    press("Next person", Keys.ENTER)
    assert "Question 1 of 12" in text()
    assert browser.find_element("id", "progress").get_property("value") == 0
    assert browser.get_log("browser") == []
