"""The published set-up, which needs a GPU and the data sets of data/README.md.

cmlreid train --config paper:order=1,method=cmlreid --workdir runs/order-1
"""

from ml_collections import ConfigDict

from cmlreid_jax.config.arguments import ORDERS, base_config, with_arguments


def get_config(arguments: str = "") -> ConfigDict:
    config = base_config()
    config.data.order = ORDERS["1"]
    config.data.unseen = "cuhk01 cuhk02 grid sensereid prid2011 vc-clothes celeb-reid-light"
    return with_arguments(config, arguments)
