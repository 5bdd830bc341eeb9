import random

import pytest

from cmlreid_jax.workdir.layout import Workdir
from tests.cluster.killing import AIMS

pytestmark = pytest.mark.slow


def test_a_run_killed_at_every_kind_of_moment_ends_bit_for_bit_equal(ordeal):
    chance, unhit = random.Random(0), set(AIMS)
    for _ in range(6):  # A kill can fall just after the moment that it was aimed at.
        landings, differences = ordeal.killed_run(sorted(unhit), chance)
        assert differences == []
        unhit = unhit.difference(*(landing.kinds for landing in landings))
        if not unhit:
            break
    assert not unhit
    killed = Workdir(ordeal.folder / "killed-0")
    assert [path.name for path in killed.states_path.iterdir()] == ["task-3-stage-1-step-0"]
    assert sorted(path.name for path in killed.path.glob("encoders/*")) == ["task-1", "task-2"]
