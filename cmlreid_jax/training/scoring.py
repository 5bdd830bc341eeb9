"""The state between tasks, scored on every site that it has learned or will never learn."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.evaluation.analyses import analyse_site, combine
from cmlreid_jax.evaluation.protocols import score_dataset
from cmlreid_jax.pipeline.embedding import embed_test_photos
from cmlreid_jax.runtime.hardware import compiler_options
from cmlreid_jax.runtime.mesh import place, replicated
from cmlreid_jax.training.loop import Loop

PROBE_BATCH = 64


def score_sites(
    loop: Loop, learned: Sequence[Dataset], others: Sequence[Dataset]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """({site: its scores}, the analyses of `learned`). A site with no test photos is left out."""
    scores, analyses = {}, []
    probe = loop.method.probe and _jitted(loop.method.probe, loop.mesh)
    for dataset in (site for site in (*learned, *others) if site.settings):
        features = embed_test_photos(
            loop.tower,
            loop.state.params["encoder"],
            loop.mesh,
            dataset,
            loop.settings.model.size,
            loop.poll,
        )
        scores[dataset.name] = score_dataset(dataset, features)
        if any(dataset is site for site in learned):
            readings = _readings(loop, probe, features) if probe else {}
            analyses.append(analyse_site(dataset, features, readings))
    return scores, combine(analyses)


@lru_cache(maxsize=1)
def _jitted(probe: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    return jax.jit(probe, out_shardings=replicated(mesh), compiler_options=compiler_options())


def _readings(
    loop: Loop, probe: Callable[..., Any], features: np.ndarray
) -> Mapping[str, np.ndarray]:
    padded = np.pad(features, ((0, -len(features) % PROBE_BATCH), (0, 0)), mode="edge")
    parts = [
        jax.device_get(probe(loop.state.params, loop.state.memory, place(batch, loop.mesh)))
        for batch in padded.reshape(-1, PROBE_BATCH, features.shape[1])
    ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(features)], *parts)
