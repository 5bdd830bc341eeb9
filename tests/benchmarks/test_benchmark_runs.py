"""The benchmark's bookkeeping. Nothing here depends on how long anything takes."""

import json

import numpy as np
import pytest

from benchmarks import check, table
from benchmarks.__main__ import Session, parse_arguments
from benchmarks.workload import Workload


def test_a_part_that_fails_loses_no_other_result(tmp_path):
    out = tmp_path / "results.json"
    session = Session(parse_arguments(["--tiny", "--out", str(out)]), str(tmp_path))
    session.run({("scoring", "ours"): "workload:absent", ("ceiling", "ours"): "ours:ceiling"})

    parts = json.loads(out.read_text())["parts"]
    assert len(parts["ceiling"]["ours"]["rounds"]) >= 3
    (failure,) = session.failures()
    assert "scoring" in failure and "absent" in failure


def test_the_check_sees_one_wrong_matrix_among_right_ones():
    large, small = np.full((2, 2), 50.0), np.full((2, 2), 1.0)
    errors = check.compare({"gradient": [large, -small]}, {"gradient": [large, small]})
    assert errors == pytest.approx({"gradient": 4 / 10_004**0.5, "worst matrix": 2})


def test_order_one_is_projected_from_the_measured_rates():
    rates = {"encoder_images_per_second": 1000}
    ours = {
        **rates,
        "prompt_images_per_second": 8000,
        "process_seconds": 100,
        "stepping_seconds": {"CASP": 10, "AKFP": 20},
        "embedded_photos": 10_000,
    }
    parts = {
        "task": {"ours": ours, "eager": rates},
        "prompt-step": {"eager": {"seconds": 64 / 2000}},
        "embedding": {"ours": {"seconds": 0.001}, "eager": {"seconds": 0.002}},
    }
    rows = table.compare(parts, Workload("", False, "bfloat16", None, None, gpu=True))

    (whole,) = (row for row in rows if row.work.startswith("order 1, whole"))
    # Prompt epochs, encoder epochs, 428,820 embedded photos, and four tasks' fixed costs.
    expected = {"ours": 1059.84 + 4239.36 + 428.82 + 4 * 60, "eager": 4239.36 + 4239.36 + 857.64}
    assert whole.seconds == pytest.approx(expected)
