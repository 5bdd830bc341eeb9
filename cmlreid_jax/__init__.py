"""Lifelong person re-identification in hybrid clothing states. docs/serving.md has the API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cmlreid_jax.errors import InputError
    from cmlreid_jax.serving.encoder import Encoder, load
    from cmlreid_jax.serving.export import export
    from cmlreid_jax.serving.index import Index
    from cmlreid_jax.serving.matches import Match

__all__ = ["Encoder", "Index", "InputError", "Match", "export", "load"]

# Imported on first use, so that `cmlreid --help` does not wait for JAX.
_MODULES = {
    "Encoder": "serving.encoder",
    "Index": "serving.index",
    "InputError": "errors",
    "Match": "serving.matches",
    "export": "serving.export",
    "load": "serving.encoder",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
