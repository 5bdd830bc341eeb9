"""The methods by name. Each is imported when it is used, so that a mistyped name fails at once."""

import importlib
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from cmlreid_jax.config.settings import Retention, Settings
from cmlreid_jax.errors import InputError

if TYPE_CHECKING:
    from cmlreid_jax.methods.stage import Method
    from cmlreid_jax.runtime.hardware import Towers


class Entry(NamedTuple):
    module: str  # in this package, with `build(settings, towers) -> Method`
    retention: Retention = Retention()  # for the switches that the config leaves unset
    pools_sites: bool = False  # one task of all the sites


_PLUS = Retention(
    fusion=0.5,
    fusion_by_state=True,
    whitening=1.0,
    whitened_loss=True,
    contrast=True,
    varied_views=True,
    whole_photos=True,
)
METHODS = {
    "cmlreid": Entry("cmlreid"),
    "cmlreid-plus": Entry("cmlreid", retention=_PLUS),
    "sft": Entry("sft"),
    "lwf": Entry("lwf"),
    "aka": Entry("aka"),
    "clip-reid": Entry("clip_reid"),
    "joint": Entry("sft", pools_sites=True),
}


def find_method(name: str) -> Entry:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. Use one of {', '.join(METHODS)}.")
    return METHODS[name]


def comparable(settings: Settings) -> Settings:
    """To turn off a switch that the method does not use is to leave it unset."""
    own = asdict(METHODS.get(settings.method, Entry("")).retention)
    given = asdict(settings.retention)
    unset: dict[str, Any] = {name: None for name in own if own[name] is None and not given[name]}
    return replace(settings, retention=replace(settings.retention, **unset))


def build_method(settings: Settings, towers: "Towers") -> "Method":
    from cmlreid_jax.methods.retention import with_retention

    entry = find_method(settings.method)
    given = {name: value for name, value in asdict(settings.retention).items() if value is not None}
    settings = replace(settings, retention=replace(entry.retention, **given))
    if given.get("fusion_by_state") and not settings.retention.fusion:
        raise InputError(
            "retention.fusion_by_state does nothing while retention.fusion is off. "
            "Set retention.fusion, such as to 0.5, or set fusion_by_state to false."
        )
    method = importlib.import_module(f"cmlreid_jax.methods.{entry.module}").build(settings, towers)
    return with_retention(method, settings.retention)
