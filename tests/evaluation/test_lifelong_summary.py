from cmlreid_jax.evaluation.lifelong import summarise

SITES = [
    {"name": "a", "state": "SC", "task": 1},
    {"name": "b", "state": "CC", "task": 2},
    {"name": "c", "state": "SC", "task": 3},
    {"name": "u", "state": "CC", "task": None},
]


def pair(value):
    return {"mAP": value, "rank1": 2 * value}


def entry(**values):
    return {name: pair(value) for name, value in values.items()}


HISTORY = [entry(a=30, b=49, u=5), entry(a=40, b=20, u=6), entry(a=10, b=24, c=50, u=7)]


def test_hand_worked_sequence():
    # a was at its best a task after its own; b's 49 came before it was learned, and it has gained.
    assert summarise(HISTORY, SITES) == {
        "averages": {"SC": pair(30), "CC": pair(24), "total": pair(28)},
        "unseen_averages": {"SC": None, "CC": pair(7), "total": pair(7)},
        "forgetting": {**pair(13), "sites": entry(a=30, b=-4)},
    }


def test_after_one_task_nothing_is_forgotten_and_later_sites_do_not_count():
    summary = summarise(HISTORY[:1], SITES)
    assert summary["averages"] == {"SC": pair(30), "CC": None, "total": pair(30)}
    assert summary["unseen_averages"]["total"] == pair(5)
    assert summary["forgetting"] is None


def test_a_site_without_a_score_is_not_a_zero():
    summary = summarise([entry(a=30), entry(b=20), entry(a=25, c=45)], SITES)
    assert summary["averages"] == {"SC": pair(35), "CC": None, "total": pair(35)}
    assert summary["forgetting"] == {**pair(5), "sites": entry(a=5)}


def test_sites_may_share_a_task():
    sites = [{**site, "task": 1} for site in SITES[:2]]
    assert summarise(HISTORY[:2], sites)["forgetting"]["sites"] == entry(a=-10, b=29)
