import re

import pytest

from cmlreid_jax.reporting.run_page import write_run_page
from cmlreid_jax.reporting.run_summary import summarise_run
from tests.reporting.made_up import OWN, results, sequence, site


def lines(run):
    return [" ".join(line.split()) for line in summarise_run(run).splitlines()]


@pytest.fixture
def page(tmp_path):
    def write(run):
        write_run_page(run, tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def continued(street):
    """Two old sites, of which only the first is scored again."""
    history = [{"street": 60}, {"street": 58, "campus": 30}, {"street": street, "dusk": 40}]
    sites = [site(name, task) for task, name in enumerate(OWN[:3], 1)]
    return results(history, sites, inherited=2, before={"street": 58, "dusk": 10})


def test_summary_has_the_matrix_averages_and_forgetting():
    summary = lines(sequence(50, unseen=["haze", "fog"]))
    for line in (
        "4 lobby 44.0 36.0 48.0 40.0 50.0 40.0",
        "campus CC cloth-changing 36.0 41.0",
        "SC average 46.0 51.0",
        "CC average 38.0 43.0",
        "total average 42.0 47.0",
        "unseen total average 45.0 50.0",
        "Forgetting: 4.0 mAP and 4.0 Rank-1, over 3 earlier sites.",
    ):
        assert line in summary


def test_untrained_scores_stand_beside_the_last():
    summary = lines(results([{"street": 50}], [site("street", 1)], before={"street": 9}))
    assert "street SC standard 9.0 14.0 50.0 55.0" in summary
    assert "Before is untrained CLIP." in summary


def test_a_drop_on_an_old_site_is_said_first(page):
    assert lines(continued(55.5))[0].startswith("WARNING: The old site street dropped by 2.5 mAP")
    assert re.search(r"<main>\s*<p class=\"alarm\"[^\n]*street dropped", page(continued(55.5)))


def test_a_drop_within_the_margin_raises_no_alarm(page):
    assert "dropped" not in summarise_run(continued(56)) + page(continued(56))


def test_an_average_without_an_old_site_says_so(page):
    summary = lines(continued(56))
    assert any(line.startswith("campus CC not re-scored") for line in summary)
    assert "total average only 2 of 3 sites 34.0 39.0 48.0 53.0" in summary
    assert summary[-1].endswith("over only 1 of 2 earlier sites.")
    assert "only 2 of 3 sites" in page(continued(56))


@pytest.mark.parametrize("done", [0, 1, 3])
def test_an_unfinished_run_has_a_page(page, done):
    text = page(sequence(50, done=done))
    assert f"Unfinished: {done} of 4" in text and "not learned yet" in text


@pytest.mark.parametrize("value", [0, 100])
def test_flat_curves_at_either_end_can_be_drawn(page, value):
    history = [{"street": value}, {"street": value}]
    text = page(results(history, [site("street", 1), site("dusk", 2)]))
    assert "<polyline" in text and "not scored" in text


def test_joint_has_one_row_and_no_curves(page):
    run = results([{"street": 50, "campus": 30}], [site("street", 1), site("campus", 1)])
    assert "1 all sites 50.0 30.0" in lines(run)
    assert "<polyline" not in page(run)


def test_the_page_needs_nothing_else_and_keeps_names_as_text(page):
    text = page(sequence(50, names=["<script>", "a_b&c"]))
    assert "&lt;script&gt;" in text and "a_b&amp;c" in text
    assert not re.search(r"<script|src=|href=|url\(", text)
