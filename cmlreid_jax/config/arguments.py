"""What a config file starts from, and the arguments that follow its name."""

import dataclasses
import re

from ml_collections import ConfigDict

from cmlreid_jax.config.fields import check_value, parse_value
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.errors import InputError

# Table 2.
ORDERS = {
    "1": "market1501 ltcc msmt17 prcc",
    "2": "ltcc market1501 prcc msmt17",
    "3": "market1501 prcc msmt17 ltcc",
    "4": "prcc msmt17 ltcc market1501",
    "5": "market1501 msmt17 ltcc prcc",
    "6": "ltcc prcc market1501 msmt17",
}
# Table 3.
ABLATIONS = {
    "no-casp": ("casp.enabled", "false"),
    "no-context": ("casp.dynamic_context", "false"),
    "no-akfp": ("akfp.enabled", "false"),
    "no-projection-loss": ("akfp.projection_weight", "0"),
    "single-prototype": ("akfp.single_prototype", "true"),
}
_CHOICES = {
    "order": {number: ("data.order", names) for number, names in ORDERS.items()},
    "ablation": ABLATIONS,
}
_ALIASES = {"lambda": "akfp.projection_weight", "beta": "akfp.beta"}


def base_config(settings: Settings | None = None) -> ConfigDict:
    """`settings`, or the defaults, as a locked config: a mistyped field raises."""
    return ConfigDict(dataclasses.asdict(settings or Settings()), type_safe=False).lock()


def with_arguments(config: ConfigDict, arguments: str) -> ConfigDict:
    """Applies "order=2,method=lwf": a shorthand of this module, or any dotted field."""
    for argument in filter(str.strip, re.split(r",(?=[^,]*=)", arguments)):
        name, equals, text = map(str.strip, argument.partition("="))
        if not equals:
            raise InputError(f"Config argument '{argument}' must be NAME=VALUE, such as order=2.")
        if name in _CHOICES:
            if text not in _CHOICES[name]:
                raise InputError(f"There is no {name} '{text}'. Use {', '.join(_CHOICES[name])}.")
            name, text = _CHOICES[name][text]
        override(config, _ALIASES.get(name, name), text)
    return config


def override(config: ConfigDict, name: str, text: str) -> None:
    config.update_from_flattened_dict({name: check_value(name, parse_value(name, text))})
