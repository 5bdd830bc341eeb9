"""cmlreid-plus at the paper's size and schedule, for your own sites on a GPU.

cmlreid train --config full --data SITE... --workdir runs/full

Its switches were chosen with `quick`, and are untested at this schedule.
"""

from ml_collections import ConfigDict

from cmlreid_jax.config.arguments import base_config, with_arguments


def get_config(arguments: str = "") -> ConfigDict:
    config = base_config()
    config.method = "cmlreid-plus"
    return with_arguments(config, arguments)
