import numpy as np
import pytest
from PIL import Image

import cmlreid_jax


@pytest.fixture(scope="session")
def encoder(tiny_run):
    return cmlreid_jax.load(tiny_run)


@pytest.fixture(scope="session")
def older_encoder(tiny_run):
    return cmlreid_jax.load(tiny_run, task=1)


@pytest.fixture(scope="session")
def draw():
    """Writes patches of colour, which even the tiny model tells apart, in a size of their own."""

    def write(path, seed):
        colours = np.random.default_rng(seed).integers(0, 256, (4, 2, 3), np.uint8)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(colours).resize((20 + seed % 9, 45 + seed % 7)).save(path)
        return path

    return write


@pytest.fixture
def gallery(tmp_path, draw):
    """Three photos each of alice, alice2 and bob."""
    for seed in range(9):
        draw(tmp_path / "gallery" / ("alice", "alice2", "bob")[seed // 3] / f"{seed}.png", seed)
    return tmp_path / "gallery"
