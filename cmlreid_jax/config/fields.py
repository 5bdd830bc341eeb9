"""Settings as dotted fields: built from plain values, checked, and compared."""

import dataclasses
import difflib
import math
import typing
from collections.abc import Mapping
from typing import Any, Literal

from cmlreid_jax.config.settings import Settings
from cmlreid_jax.errors import InputError

# These change where and how fast a run goes, and not what it learns.
OPERATIONAL = (
    "checkpoints.",
    "data.cache_gigabytes",
    "data.root",
    "retention.alarm_margin",
    "shard_parameters",
)


def flatten(settings: Settings) -> dict[str, Any]:
    return flatten_values(dataclasses.asdict(settings))


def flatten_values(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_section = isinstance(value, Mapping)
        flat |= flatten_values(value, f"{prefix}{name}.") if is_section else {prefix + name: value}
    return flat


def differences(old: Settings, new: Settings) -> dict[str, tuple[Any, Any]]:
    """The fields that would change a run's result, as {name: (old value, new value)}."""
    changed = flatten(new)
    return {
        name: (value, changed[name])
        for name, value in flatten(old).items()
        if value != changed[name] and not name.startswith(OPERATIONAL)
    }


def to_settings(values: Mapping[str, Any]) -> Settings:
    """Checks nested or dotted `values` once. A field that is absent keeps its default."""
    flat = flatten_values(values)
    for name in flat:
        require_field(name)
    settings = _build(Settings(), flat, "")
    _check_together(settings)
    return settings


def require_field(name: str) -> dataclasses.Field[Any]:
    if name in _FIELDS:
        return _FIELDS[name]
    close = [
        known for known in _FIELDS if known.endswith(f".{name}") or known.startswith(f"{name}.")
    ]
    close = close or difflib.get_close_matches(name, _FIELDS, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "docs/config.md lists the fields."
    raise InputError(f"The config has no field '{name}'. {hint}")


def parse_value(name: str, text: str) -> Any:
    """A field's value from the command line. What does not parse is left for `check_value`."""
    kind = require_field(name).type
    words = {"true": True, "false": False, "none": None}
    try:
        if kind in (int, float, float | None, bool, bool | None):
            return words[text.lower()] if text.lower() in words else float(text)
    except ValueError:
        pass
    return text


def check_value(name: str, value: Any) -> Any:
    """`value` as its field's own type."""
    field = require_field(name)
    kind, (low, high) = field.type, field.metadata.get("range", (-math.inf, math.inf))
    is_number = type(value) in (int, float) and math.isfinite(value) and low <= value <= high
    limits = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high}"
    if value is None and kind in (float | None, bool | None):
        return None
    if typing.get_origin(kind) is Literal:
        choices = typing.get_args(kind)
        valid, expected = value in choices, f"one of {', '.join(choices)}"
    elif kind is int:
        valid, expected = is_number and value % 1 == 0, f"a whole number, {limits}"
    elif kind in (bool, bool | None):
        kind, valid, expected = bool, value in (True, False), "true or false"
    elif kind is str:
        valid, expected = isinstance(value, str), "text"
    else:
        kind, valid, expected = float, is_number, f"a number, {limits}"
    if not valid:
        raise InputError(f"Config field '{name}' is {value!r}; it must be {expected}.")
    return kind(value) if isinstance(kind, type) else value


def _fields(section: Any, prefix: str) -> dict[str, dataclasses.Field[Any]]:
    found: dict[str, dataclasses.Field[Any]] = {}
    for field in dataclasses.fields(section):
        name = prefix + field.name
        is_section = dataclasses.is_dataclass(field.type)
        found |= _fields(field.type, f"{name}.") if is_section else {name: field}
    return found


_FIELDS = _fields(Settings, "")


def _build(default: Any, flat: Mapping[str, Any], prefix: str) -> Any:
    changes = {}
    for field in dataclasses.fields(default):
        name = prefix + field.name
        if dataclasses.is_dataclass(field.type):
            changes[field.name] = _build(getattr(default, field.name), flat, f"{name}.")
        elif name in flat:
            changes[field.name] = check_value(name, flat[name])
    return dataclasses.replace(default, **changes)


def _check_together(settings: Settings) -> None:
    shapes = settings.model.shapes
    if any(side % shapes.patch for side in settings.model.size):
        raise InputError(
            f"model.height and model.width are {settings.model.size}; "
            f"both must be multiples of the patch size, {shapes.patch}."
        )
    if settings.encoder.frozen_blocks >= shapes.image.layers:
        raise InputError(
            f"encoder.frozen_blocks is {settings.encoder.frozen_blocks}; "
            f"it must be below the encoder's {shapes.image.layers} blocks."
        )
