"""Sequential fine-tuning: L_id + L_triplet on each site in turn, and nothing else."""

from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods.fine_tuning import fine_tuning_stage
from cmlreid_jax.methods.stage import Method
from cmlreid_jax.runtime.hardware import Towers


def build(settings: Settings, towers: Towers) -> Method:
    return Method(stages=lambda task: [fine_tuning_stage(settings, towers, task)])
