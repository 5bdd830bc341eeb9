"""How long the remaining steps will take on a CPU, before any of them has run."""

import time
from collections.abc import Iterable

import jax
import numpy as np

from cmlreid_jax.clip.architecture import Tower
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods.stage import Stage
from cmlreid_jax.runtime.hardware import compute_dtype


def stage_operations(stage: Stage, settings: Settings) -> float:
    """The towers' matrix-product operations in one step, roughly."""
    model, shapes = settings.model, settings.model.shapes

    def forward(tower: Tower, tokens: int) -> float:
        return 24 * tower.width**2 * tower.layers * tokens * settings.batch.size

    if stage.reads == "features":
        return 2 * forward(shapes.text, settings.casp.modulation_tokens + 1)
    trained = 1 - settings.encoder.frozen_blocks / shapes.image.layers
    return (1 + 2 * trained) * forward(shapes.image, model.height * model.width // shapes.patch**2)


def estimate_seconds(stages: Iterable[Stage], settings: Settings) -> float:
    operations = sum(stage.steps * stage_operations(stage, settings) for stage in stages)
    if operations < 1e12:  # Over before the measurement would be.
        return 0
    side = 1024
    matrix = jax.device_put(np.full((side, side), 0.5, compute_dtype(settings.model)))
    durations = []
    for _ in range(6):
        started = time.perf_counter()
        (matrix @ matrix).block_until_ready()
        durations.append(time.perf_counter() - started)
    return operations * min(durations) / (2 * side**3) / jax.process_count()
