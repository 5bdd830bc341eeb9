"""A little float32 model with random weights: for tests, and for trying a cluster.

cmlreid train --config tiny --data SITE... --workdir runs/tiny
"""

from ml_collections import ConfigDict

from cmlreid_jax.config.arguments import base_config, with_arguments


def get_config(arguments: str = "") -> ConfigDict:
    config = base_config()
    config.method = "cmlreid-plus"
    config.model.update(
        architecture="tiny", weights="random", height=32, width=16, precision="float32"
    )
    config.batch.update(people=4, images=2)
    config.encoder.head_rate = 3e-3
    config.encoder.schedule.update(max_steps=100, rate=1e-3, decay="cosine")
    config.casp.context_width = 16
    config.casp.schedule.update(max_steps=40, rate=3e-3)
    return with_arguments(config, arguments)
