"""cmlreid-plus's switches, around the stages of any method."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax

from cmlreid_jax.config.settings import Retention
from cmlreid_jax.methods import fusion, whitening
from cmlreid_jax.methods.stage import Memory, Method, Params, Stage, Task, Transform


def with_retention(method: Method, retention: Retention) -> Method:
    """`retention.contrast` is not here: it is a choice in `fine_tuning.pair_loss`."""
    finish_site = Transform(partial(whitening.finish_site, retention.whitening or 0), photos=None)

    def fed(stage: Stage) -> Stage:
        if not stage.trains_encoder:
            return stage
        varied, whole = bool(retention.varied_views), bool(retention.whole_photos)
        return replace(stage, varied_views=varied, whole_photos=whole)

    def stages(task: Task) -> Sequence[Stage]:
        made = list(map(fed, method.stages(task)))
        before, after = [], []
        if retention.fusion and task.index:
            made = fusion.fused(made, task, retention.fusion, bool(retention.fusion_by_state))
        elif task.index:
            before.append(Transform(fusion.forget_states))
        if task.index:  # The run that this one continues may have whitened, even if this does not.
            undo = whitening.restore_layers if retention.whitening else whitening.forget_sites
            before.append(Transform(undo))
        if retention.whitened_loss:
            before.append(Transform(whitening.set_loss_metric, photos=None))
            after.append(Transform(whitening.retire_loss_metric))
        if retention.whitening:
            before.append(Transform(whitening.begin_site, photos=None))
            after.append(finish_site)
        made[0] = replace(made[0], before=(*before, *made[0].before))
        made[-1] = replace(made[-1], after=(*made[-1].after, *after))
        return made

    def probe(params: Params, memory: Memory, embeddings: jax.Array) -> dict[str, jax.Array]:
        assert method.probe
        return method.probe(params, memory, whitening.plain_features(memory, embeddings))

    return replace(method, stages=stages, probe=method.probe and probe)
