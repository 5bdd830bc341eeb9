import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cmlreid_jax.datasets.protocol import count_scorable, true_pairs
from cmlreid_jax.datasets.table import SETTINGS, Labels

photos = st.lists(st.tuples(*[st.integers(0, 2)] * 3), max_size=8)


def labels(rows):
    return Labels(*np.array(rows, np.int32).reshape(-1, 3).T)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(photos, photos, st.sampled_from(SETTINGS))
def test_pairs_equal_a_plain_loop(query, gallery, rule):
    expected = []
    for i, (person, camera, outfit) in enumerate(query):
        for j, (other, other_camera, other_outfit) in enumerate(gallery):
            if person == other:
                junk = camera == other_camera
                junk |= rule == "cloth-changing" and outfit == other_outfit
                junk |= rule == "same-clothes" and outfit != other_outfit
                expected.append((i, j, junk))
    found = true_pairs(labels(query), labels(gallery), rule)
    assert list(zip(*found, strict=True)) == expected
    scorable = {i for i, _, junk in expected if not junk}
    assert count_scorable(labels(query), labels(gallery), rule) == len(scorable)
