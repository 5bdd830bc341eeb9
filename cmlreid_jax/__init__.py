"""Lifelong person re-identification in hybrid clothing states. docs/serving.md has the API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cmlreid_jax.errors import InputError
    from cmlreid_jax.serving.encoder import Encoder, load

__all__ = ["Encoder", "InputError", "load"]

# Imported on first use, so that `cmlreid --help` does not wait for JAX.
_MODULES = {
    "Encoder": "serving.encoder",
    "InputError": "errors",
    "load": "serving.encoder",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
