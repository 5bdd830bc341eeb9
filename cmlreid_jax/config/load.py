"""`--config NAME:ARGUMENTS --config.FIELD=VALUE` becomes `Settings`."""

import inspect
import runpy
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from ml_collections import ConfigDict

from cmlreid_jax.config.arguments import base_config, override, with_arguments
from cmlreid_jax.config.fields import to_settings
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.errors import InputError

SHIPPED = ("paper", "full", "quick", "tiny")


def load_settings(config: str | Settings, overrides: Sequence[str] = ()) -> Settings:
    """`config` is a shipped name or a file, with its arguments; or settings to start from."""
    loaded = load_config(config) if isinstance(config, str) else base_config(config)
    words = iter(overrides)
    for word in words:
        name, equals, text = word.removeprefix("--config.").partition("=")
        value = text if equals else next(words, None)
        if not word.startswith("--config.") or value is None:
            raise InputError(f"Cannot read '{word}'. Write an override as --config.FIELD=VALUE.")
        override(loaded, name, value)
    return to_settings(loaded.to_dict())


def load_config(spec: str) -> ConfigDict:
    name, _, arguments = spec.partition(":")
    shipped = resources.files("cmlreid_jax.configs") / f"{name}.py"
    path = Path(str(shipped) if name in SHIPPED else name)
    if not path.is_file():
        raise InputError(f"There is no config '{name}'. Give a file, or {', '.join(SHIPPED)}.")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        if inspect.signature(get_config).parameters:
            return ConfigDict(get_config(arguments))
        return with_arguments(ConfigDict(get_config()), arguments)
    except InputError:
        raise
    except Exception as error:  # It is the user's code.
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"get_config() in {path} failed with {reason}") from error
