import pytest

from cmlreid_jax.evaluation import device, similarity


@pytest.fixture(params=["numpy", "cpu blocks", "accelerator blocks"])
def every_path(request, monkeypatch):
    """Sends small inputs down each route that large ones take. The accelerator is JAX's CPU."""
    if request.param != "numpy":
        monkeypatch.setattr(similarity, "SMALL_SIMILARITIES", 0)
        monkeypatch.setattr(similarity, "BLOCK_SIMILARITIES", 2100)
        monkeypatch.setattr(device, "has_accelerator", lambda: "accelerator" in request.param)
