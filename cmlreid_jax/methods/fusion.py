"""Weight fusion: a task ends on a blend of the encoder that it found and the one that it made.

A site pulls the encoder toward its own clothing state, and a plain blend always gives the latest
site the same share. By state, the encoder is midway between one for SC and one for CC, and a site
is blended into its own state's alone. Those two are the encoder less and plus memory["state_gap"].

memory["encoder_before_task"] exists only within a task.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import optax

from cmlreid_jax.methods.stage import Batch, Memory, Params, Stage, Task, Transform, without

_SIDES = {"SC": -1, "CC": 1}


def fused(stages: Sequence[Stage], task: Task, old_share: float, by_state: bool) -> list[Stage]:
    """A task that pools both states is blended plainly, as is any while only one has been seen."""
    fuse = Transform(partial(_fuse, old_share))
    if by_state and len(task.states) == 1 and task.earlier_states - task.states:
        (state,) = task.states
        known = state in task.earlier_states
        fuse = Transform(partial(_fuse_state, old_share, _SIDES[state], known))

    stages = list(stages)
    training = [index for index, stage in enumerate(stages) if stage.trains_encoder]
    first, last = training[0], training[-1]
    stages[first] = replace(stages[first], before=(*stages[first].before, Transform(_remember)))
    stages[last] = replace(stages[last], after=(fuse, *stages[last].after))
    return stages


def forget_states(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    """A task that does not fuse by state moves both states' encoders to its own."""
    return params, without(memory, "state_gap")


def _remember(params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    return params, {**memory, "encoder_before_task": params["encoder"]}


def _fuse(old_share: float, params: Params, memory: Memory, batch: Batch) -> tuple[Params, Memory]:
    blend = optax.incremental_update(memory["encoder_before_task"], params["encoder"], old_share)
    return {**params, "encoder": blend}, without(memory, "encoder_before_task", "state_gap")


def _fuse_state(
    old_share: float, side: int, known: bool, params: Params, memory: Memory, batch: Batch
) -> tuple[Params, Memory]:
    found = memory["encoder_before_task"]
    gap = memory["state_gap"] if "state_gap" in memory else optax.tree.zeros_like(found)
    if known:
        own = optax.tree.add_scale(found, side, gap)
        pull = optax.tree.sub(params["encoder"], own)
        blend = optax.tree.add_scale(found, (1 - old_share) / 2, pull)
    else:  # A state's first site may have all of that state's half, and no more.
        blend = optax.incremental_update(found, params["encoder"], max(old_share, 0.5))
    # The other state's encoder stays where it is.
    gap = optax.tree.add_scale(gap, side, optax.tree.sub(blend, found))
    memory = {**without(memory, "encoder_before_task"), "state_gap": gap}
    return {**params, "encoder": blend}, memory
