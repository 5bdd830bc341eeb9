import math
from itertools import permutations

import pytest

from cmlreid_jax.reporting import paper
from cmlreid_jax.reporting.paper_tables import paper_tables
from cmlreid_jax.reporting.runs import find_runs
from cmlreid_jax.reporting.setups import group_runs
from cmlreid_jax.workdir.layout import Workdir
from tests.reporting.made_up import OWN, PAPERS, results, save, sequence, site

TOTAL = "Total average mAP"  # `sequence(level)` ends with level - 8 here.


@pytest.fixture
def setups(tmp_path):
    return lambda *runs: group_runs(find_runs([save(tmp_path, *runs)]))


def column(setup, table_name, title=TOTAL):
    """{row label: cell} of the rows that have one."""
    table = next(table for table in paper_tables(setup) if table.name == table_name)
    index = [column.title for column in table.columns].index(title)
    return {row.label: row.cells[index] for row in table.rows if row.cells[index] is not None}


def means(*arguments):
    return {label: cell.mean for label, cell in column(*arguments).items()}


def test_seeds_give_mean_spread_and_count(setups):
    (setup,) = setups(sequence(50), sequence(54, "seed=1"), sequence(30, "method=sft"))
    assert column(setup, "table-1") == {"CMLReID": (44, math.sqrt(8), 2), "SFT": (22, None, 1)}
    assert means(setup, "table-1", "campus Rank-1") == {"CMLReID": 43, "SFT": 21}
    assert means(setup, "table-1", "Forgetting mAP") == {"CMLReID": 4, "SFT": 4}
    assert means(setup, "figure-3", "Average") == {"Context encoder": 80}


def test_a_switch_that_the_method_lacks_is_the_same_off_as_unset(setups):
    (setup,) = setups(sequence(50), sequence(54, "seed=1,retention.fusion=0"))
    assert column(setup, "table-1") == {"CMLReID": (44, math.sqrt(8), 2)}


def test_a_run_given_twice_or_copied_counts_once(tmp_path):
    root = save(tmp_path, sequence(50), sequence(50))
    (setup,) = group_runs(find_runs([root, root / "run-0", root / "run-1/../run-0"]))
    assert column(setup, "table-1") == {"CMLReID": (42, None, 1)}
    assert len(setup.left_out) == 1


def test_an_unfinished_run_is_a_gap(setups):
    (setup,) = setups(
        sequence(50), sequence(9, "seed=1", done=3), sequence(9, "method=lwf", done=0)
    )
    assert column(setup, "table-1") == {"CMLReID": (42, None, 1)}
    assert len(setup.left_out) == 2


@pytest.mark.parametrize(
    "other",
    [
        sequence(10, "seed=1,encoder.schedule.epochs=1"),
        sequence(10, "seed=1,model.height=128"),
        sequence(10, "seed=1,data.max_train_people=5"),
        sequence(10, "seed=1", protocol="Another split."),
        sequence(10, "seed=1", train={"images": 39, "people": 10}),
        sequence(10, "seed=1", names=OWN[:3]),
        sequence(10, "seed=1", names=OWN[::-1]),
        sequence(10, "seed=1,retention.fusion=0.3"),
        sequence(10, "seed=1,beta=0.01,lambda=1"),
    ],
)
def test_what_differs_in_more_than_the_seed_is_never_averaged(setups, other):
    cells = [c for s in setups(sequence(50), other) for c in paper_tables(s)[-1].measured]
    assert len(cells) == 6 and {cell.runs for cell in cells} == {1}


def test_other_photos_under_the_same_names_are_kept_apart(tmp_path):
    for seed in (0, 1):
        run, workdir = sequence(50, f"seed={seed}"), Workdir(tmp_path / str(seed))
        workdir.write_results(run)
        sites = [{**s, "folder": "here", "fingerprints": {"test": seed}} for s in run["sites"]]
        workdir.write_description({**run, "sites": sites})
    assert len(group_runs(find_runs([tmp_path]))) == 2


def test_where_a_run_was_made_does_not_matter(setups):
    (setup,) = setups(sequence(50), sequence(50, "seed=1,data.root=/x,checkpoints.every_steps=5"))
    assert column(setup, "table-1")["CMLReID"].runs == 2


def test_each_run_lands_in_its_own_table(setups):
    pooled = results([dict.fromkeys(OWN, 70)], [site(n, 1) for n in OWN], "paper:method=joint")
    (setup,) = setups(
        sequence(50),
        sequence(41, "ablation=no-casp"),
        sequence(42, "lambda=0"),
        sequence(43, "lambda=0.1"),
        sequence(44, "lambda=2"),
        sequence(45, "beta=0.01"),
        sequence(46, "method=sft,retention.fusion=0.5"),
        pooled,
    )
    assert means(setup, "table-1") == {"CMLReID": 42, "Joint": 70, "SFT, retention.fusion=0.5": 38}
    assert means(setup, "table-3") == {"CMLReID": 42, "w/o CASP": 33, "w/o projection loss": 34}
    assert means(setup, "table-6") == {"0.1": 35, "0.5": 42, "2": 36}
    assert means(setup, "table-7") == {"0.001": 42, "0.01": 37}


def test_a_value_that_a_whole_sweep_shares_is_its_baseline(setups):
    (setup,) = setups(
        sequence(50, "beta=0.01"), sequence(40, "beta=0.01,lambda=1"), sequence(30, "beta=0.005")
    )
    assert means(setup, "table-6") == {"0.5": 42, "1": 32}
    assert means(setup, "table-7") == {"0.005": 22, "0.01": 42}


@pytest.mark.parametrize("first", [OWN, PAPERS, ("dusk", "lobby", "street", "campus")])
def test_the_six_orders_are_recognised_by_their_sites(setups, first):
    places = ["0123", "1032", "0321", "3210", "0213", "1302"]  # Table 2
    runs = [
        sequence(20 + number, names=[first[int(i)] for i in order], official=False)
        for number, order in enumerate(places, 1)
    ]
    (setup,) = setups(*runs[::-1])
    assert means(setup, "table-2", "CMLReID mAP") == {f"Order {n}": 12 + n for n in range(1, 7)}
    assert means(setup, "table-1") == {"CMLReID": 13}


def test_any_number_of_sites_has_its_orders_listed(setups):
    (setup,) = setups(*(sequence(50, names=names) for names in permutations(OWN[:2])))
    assert set(column(setup, "table-2", "Sites").values()) == {"street → campus", "campus → street"}


def test_an_unseen_average_needs_all_its_sites(setups):
    (setup,) = setups(
        sequence(50, unseen=["haze", "fog"]), sequence(30, "method=sft", unseen=["haze"])
    )
    assert means(setup, "unseen", "haze mAP") == {"CMLReID": 50, "SFT": 30}
    assert means(setup, "unseen") == {"CMLReID": 45}


def test_a_continued_run_has_no_total_without_its_old_sites(setups):
    sites = [site("street", 1), site("campus", 2)]
    (setup,) = setups(results([{"street": 50}, {"campus": 30}], sites, inherited=1))
    assert means(setup, "table-1", "CC average mAP") == {"CMLReID": 30}
    assert means(setup, "table-1") == {}


def test_published_figures_stand_beside_the_papers_data(setups):
    (setup,) = setups(sequence(50, names=PAPERS))
    assert means(setup, "table-1", "ltcc Rank-1")["LwF (published)"] == 31.9
    assert means(setup, "table-2", "SFT mAP")["Order 4 (published)"] == 39.9
    for table in paper_tables(setup):
        shown = [row for row in table.rows if row.style == "published"]
        assert len(shown) == len(paper.PUBLISHED.get(table.name, ()))


def test_published_averages_agree_with_their_parts():
    for row in paper.PUBLISHED["table-1"].values():
        for metric in (0, 1):
            market, ltcc, msmt, prcc, same, changing, total = row[metric::2]
            parts = [(market + msmt) / 2, (ltcc + prcc) / 2, (same + changing) / 2]
            assert [same, changing, total] == pytest.approx(parts, abs=0.06)


@pytest.mark.parametrize(
    "run",
    [
        sequence(50),
        sequence(50, names=PAPERS, official=False),
        sequence(50, names=PAPERS, known=False),
        sequence(50, names=PAPERS[:3]),
        sequence(50, "model.weights=random", names=PAPERS),
        sequence(50, "model.architecture=tiny", names=PAPERS),
    ],
)
def test_published_figures_stand_beside_nothing_else(setups, run):
    (setup,) = setups(run)
    assert not [row for table in paper_tables(setup) for row in table.rows if row.style]


def test_another_order_is_compared_only_with_its_own_published_figures(setups):
    (setup,) = setups(sequence(50, names=PAPERS[::-1]))
    assert means(setup, "table-1") == {"CMLReID": 42}
    assert means(setup, "table-2", "CMLReID mAP")["Order 4"] == 42
