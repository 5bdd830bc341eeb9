"""Fusion's transforms, on an encoder of one number."""

import jax.numpy as jnp
import numpy as np
import pytest

from cmlreid_jax.config.settings import Retention
from cmlreid_jax.methods.retention import with_retention
from cmlreid_jax.methods.stage import Group, Method, Stage, Task

BY_STATE = Retention(fusion=0.5, fusion_by_state=True)
STAGE = Stage("encoder", "images", {"encoder": Group(1)}, 1, lambda step: 1, None)


def blends(*tasks):
    """The encoder after each of (its sites' states, where training takes it, the switches)."""
    params, memory, seen, found = {"encoder": jnp.zeros(())}, {}, frozenset(), []
    for index, (names, trained, retention) in enumerate(tasks):
        task = Task(index, (), frozenset(names.split()), seen)
        (stage,) = with_retention(Method(lambda task: [STAGE]), retention).stages(task)
        for transform in stage.before:
            params, memory = transform.apply(params, memory, None)
        params = {"encoder": jnp.float32(trained)}
        for transform in stage.after:
            params, memory = transform.apply(params, memory, None)
        seen |= task.states
        found.append(float(params["encoder"]))
    return found


def test_four_sites_in_turn_get_a_quarter_each():
    tasks = [("SC", 4), ("CC", 40), ("SC", 400), ("CC", 4000)]
    assert blends(*((*task, BY_STATE) for task in tasks)) == [4, 22, 121, 1111]


@pytest.mark.parametrize("seed", range(8))
def test_the_encoder_is_midway_between_each_states_own(seed):
    random = np.random.default_rng(seed)
    tasks = list(zip(random.choice(["SC", "CC"], 7), random.normal(size=7), strict=True))
    own, expected = {}, []
    for state, trained in tasks:
        own[state] = (own.get(state, trained) + trained) / 2
        expected.append(np.mean(list(own.values())))
    assert blends(*((*task, BY_STATE) for task in tasks)) == pytest.approx(expected, abs=1e-6)


def test_a_larger_old_share_holds_back_a_states_first_site_and_its_later_ones():
    wary = Retention(fusion=0.75, fusion_by_state=True)
    # After the second, CC's encoder is 8. The third moves it a quarter of the way to 24.
    assert blends(("SC", 0, wary), ("CC", 16, wary), ("CC", 24, wary)) == [0, 4, 6]


def test_a_small_old_share_never_takes_the_other_states_half():
    eager = Retention(fusion=0.25, fusion_by_state=True)
    assert blends(("SC", 0, eager), ("CC", 16, eager), ("CC", 32, eager)) == [0, 8, 14]


@pytest.mark.parametrize(
    ("states", "retention", "third"),
    [("SC", Retention(fusion=0.5), 12), ("SC", Retention(), 16), ("SC CC", BY_STATE, 12)],
)
def test_after_a_task_that_is_not_by_state_both_states_start_from_its_encoder(
    states, retention, third
):
    tasks = ("SC", 0, BY_STATE), ("CC", 16, BY_STATE), (states, 16, retention), ("CC", 32, BY_STATE)
    assert blends(*tasks) == [0, 8, third, third + (32 - third) / 4]
