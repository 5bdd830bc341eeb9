import pytest

from tests.cluster.jobs import FORKS
from tests.cluster.killing import Ordeal


@pytest.fixture(scope="session")
def ordeal(tmp_path_factory, drawn_sites):
    return Ordeal(tmp_path_factory.mktemp("ordeal"), drawn_sites, "cmlreid-plus")


@pytest.fixture(scope="session")
def unbroken(ordeal):
    """The work directory of `training(...)` on one device."""
    return ordeal.unbroken


@pytest.fixture(autouse=True)
def no_job_outlives_its_test():
    yield
    for process in FORKS.active_children():
        process.kill()
