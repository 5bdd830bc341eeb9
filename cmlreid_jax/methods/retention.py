"""Switches against forgetting. They wrap the stages of any method."""

from collections.abc import Sequence
from dataclasses import replace

import optax

from cmlreid_jax.config.settings import Retention
from cmlreid_jax.methods.stage import Batch, Memory, Method, Params, Stage, Task, Transform


def with_retention(method: Method, retention: Retention) -> Method:
    def stages(task: Task) -> Sequence[Stage]:
        plain = method.stages(task)
        return _fused(plain, retention.fusion) if retention.fusion and task.index else plain

    return replace(method, stages=stages)


def _fused(stages: Sequence[Stage], old_share: float) -> list[Stage]:
    """Weight fusion: the task ends on a blend of the encoder that it found and the one it made."""

    def remember(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
        return params, {**memory, "encoder_before_task": params["encoder"]}

    def fuse(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
        memory = dict(memory)
        old = memory.pop("encoder_before_task")
        blend = optax.incremental_update(old, params["encoder"], old_share)
        return {**params, "encoder": blend}, memory

    stages = list(stages)
    training = [index for index, stage in enumerate(stages) if stage.trains_encoder]
    first, last = training[0], training[-1]
    stages[first] = replace(stages[first], before=(*stages[first].before, Transform(remember)))
    stages[last] = replace(stages[last], after=(Transform(fuse), *stages[last].after))
    return stages
