import os
from pathlib import Path

# Before JAX starts, and in the environment so that child processes get them too.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/xla")
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# The tiny model spends its time in the compiler, and not in the code that comes out.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import pytest

from cmlreid_jax.datasets.drawn import draw_sites
from tests.support import train


@pytest.fixture(scope="session")
def drawn_sites(tmp_path_factory):
    """(four learned folders, SC and CC in turn; two unseen ones). Copy them to change them."""
    return draw_sites(tmp_path_factory.mktemp("sites"), train_people=8, test_people=6)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, drawn_sites):
    """A finished cmlreid run of the first two sites, with one unseen site."""
    workdir = tmp_path_factory.mktemp("runs") / "tiny"
    learned, unseen = drawn_sites
    assert train(workdir, learned[:2], "--unseen", unseen[0]) == 0
    return workdir
