import jax.numpy as jnp
import numpy as np
import pytest

from cmlreid_jax.evaluation.counting import count_at_least


@pytest.mark.parametrize("place", [np.asarray, jnp.asarray])
def test_counts_equal_plain_comparison_in_long_rows(place):
    random = np.random.default_rng(0)
    noise = random.normal(size=30_000)
    block = np.array(
        [noise, noise.round(1), 1 + noise * 1e-7, noise * 1e-36, noise**9, noise * 0, noise, noise],
        np.float32,
    )
    extremes = [noise.argmin(), noise.argmax()]
    anywhere = [np.append(random.integers(0, len(noise), 150), extremes) for _ in range(6)]
    matches = [*anywhere, np.empty(0, int), np.argsort(noise)[-50::7]]
    rows = np.repeat(np.arange(len(block)), [len(columns) for columns in matches])
    columns = np.concatenate(matches)

    expected = [np.sum(block[row] >= block[row, x]) for row, x in zip(rows, columns, strict=True)]
    assert count_at_least(place(block), rows, columns).tolist() == expected
