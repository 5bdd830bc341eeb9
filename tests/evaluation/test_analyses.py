from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cosine

from cmlreid_jax.datasets.table import Dataset, Labels, Trial
from cmlreid_jax.evaluation.analyses import analyse_site, class_distances, combine


def test_class_distances_equal_a_loop_over_pairs():
    random = np.random.default_rng(0)
    vectors, people = random.normal(1, 1, (20, 5)), random.integers(5, size=20)
    found = {"intra": [], "inter": []}
    for a, b in combinations(range(20), 2):
        found["intra" if people[a] == people[b] else "inter"].append(cosine(vectors[a], vectors[b]))
    expected = {kind: np.mean(values) for kind, values in found.items()}
    assert class_distances(vectors, people) == pytest.approx(expected)


def test_accuracy_and_ambiguous_people():
    labels = Labels(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), np.array([0, 1, 0, 0]))
    settings = {"standard": (Trial(np.array([0, 2]), np.array([1, 3]), "standard"),)}
    site = Dataset("s", "", "", False, "CC", (), (), labels, np.array([]), settings, bytes)
    chance_of_cc = np.array([0.9, 0.7, 0.6, 0.2])
    readings = {"projection_weights": np.stack([1 - chance_of_cc, chance_of_cc], 1)}
    found = combine([analyse_site(site, np.eye(4), readings)])
    assert found["state_accuracy"] == {"state_classifier": {"CC": 75}}
    assert found["projection_weights"]["CC"] == pytest.approx({"SC": 0.4, "CC": 0.6})
    assert found["projection_weights"]["ambiguous"] == pytest.approx({"SC": 0.6, "CC": 0.4})
    assert found["distances"] == {"f_v": {"CC": {"inter": 1, "intra": 1}}}
