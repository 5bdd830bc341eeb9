"""How long a stage is, and its learning rate along the way."""

import math
from collections.abc import Callable

from cmlreid_jax.config.settings import BatchShape, Schedule
from cmlreid_jax.methods.stage import SiteSize, Task

MILESTONES = (30 / 60, 50 / 60)
WARMUP_START = 0.1


def count_steps(schedule: Schedule, batch: BatchShape, task: Task) -> int:
    """Summed over the task's sites, so that pooled sites get the budget that they would apart."""

    def steps(site: SiteSize) -> int:
        by_images = schedule.epoch_of == "images"
        epoch = site.images / batch.size if by_images else site.people / batch.people
        wanted = max(round(schedule.epochs * epoch), schedule.min_steps)
        return min(wanted, schedule.max_steps or wanted)

    return sum(map(steps, task.sites))


def rate_multiplier(schedule: Schedule, steps: int) -> Callable[[int], float]:
    """Plain Python: the rate reaches the step as data, so equal tasks share a compiled step."""

    def multiplier(step: int) -> float:
        done = step / steps
        if done < schedule.warmup:
            return WARMUP_START + (1 - WARMUP_START) * done / schedule.warmup
        if schedule.decay == "steps":
            return 0.1 ** sum(done >= milestone for milestone in MILESTONES)
        return (1 + math.cos(math.pi * (done - schedule.warmup) / (1 - schedule.warmup))) / 2

    return multiplier
