"""Real CLIP weights at 128 x 64 on a short schedule, for small sites and for CPUs.

cmlreid train --config quick --data SITE... --workdir runs/quick

Its scores and run times are in docs/results.md.
"""

from ml_collections import ConfigDict

from cmlreid_jax.config.arguments import base_config, with_arguments


def get_config(arguments: str = "") -> ConfigDict:
    config = base_config()
    config.method = "cmlreid-plus"
    config.model.update(height=128, width=64)
    config.batch.images = 2
    config.encoder.frozen_blocks = 3
    config.encoder.schedule.update(
        epochs=7.6, epoch_of="people", min_steps=50, rate=4e-5, warmup=0.15, decay="cosine"
    )
    config.casp.schedule.update(epochs=2.0, epoch_of="people", min_steps=30, rate=1e-3)
    return with_arguments(config, arguments)
