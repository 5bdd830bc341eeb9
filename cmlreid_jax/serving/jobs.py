"""Embedding a folder and scoring data sets, on every device of a job. Each host calls them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cmlreid_jax.config.settings import Precision
from cmlreid_jax.datasets.checks import require_scorable, require_usable
from cmlreid_jax.datasets.load import first_split_only, load_datasets
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.evaluation.protocols import score_dataset
from cmlreid_jax.evaluation.threshold import check_false_match_rate
from cmlreid_jax.files import replacing
from cmlreid_jax.runtime import cluster
from cmlreid_jax.runtime.mesh import make_mesh
from cmlreid_jax.serving.destination import require_writable
from cmlreid_jax.serving.encoder import load
from cmlreid_jax.serving.photo_files import checked_digests, photos_in
from cmlreid_jax.workdir.checkpoints import UNTRAINED
from cmlreid_jax.workdir.layout import Workdir

EMBEDDINGS_VERSION = 1


def embed_folder(
    run: str, task: int | None, precision: Precision | None, folder: Path, out: Path
) -> int:
    """Writes the embeddings of the photos below `folder`, and returns how many there are."""
    names = photos_in(folder)
    cluster.start()
    with cluster.together():
        cluster.on_leader(lambda: require_writable(out))
        encoder = load(run, task, precision, mesh=make_mesh())
        files = [folder / name for name in names]
        cluster.on_leader(lambda: checked_digests(files))
        embeddings = encoder.embed(files, progress="Embedding")
        cluster.on_leader(lambda: _write_embeddings(out, names, embeddings, encoder.fingerprint))
    return len(names)


def evaluate(
    run: str,
    task: int | None,
    precision: Precision | None,
    folders: Sequence[Path],
    *,
    rerank: bool,
    false_match_rate: float,
) -> dict[str, dict[str, Any]]:
    """{data set: its scores and threshold}. No training photo is opened."""
    check_false_match_rate(false_match_rate)
    datasets = _load_scorable(folders, run)
    cluster.start()
    with cluster.together():
        encoder = load(run, task, precision, mesh=make_mesh())
        for dataset in datasets:
            cluster.on_leader(partial(require_usable, dataset, dataset.test))
        return {
            dataset.name: score_dataset(
                dataset,
                encoder.test_features(dataset),
                rerank=rerank,
                false_match_rate=false_match_rate,
            )
            for dataset in datasets
        }


def _write_embeddings(
    out: Path, names: list[str], embeddings: np.ndarray, fingerprint: str
) -> None:
    with replacing(out) as scratch, scratch.open("wb") as file:  # A name would gain ".npz".
        np.savez(
            file,
            paths=np.array(names),
            embeddings=embeddings,
            fingerprint=fingerprint,
            format_version=EMBEDDINGS_VERSION,
        )


def _load_scorable(folders: Sequence[Path], run: str) -> list[Dataset]:
    datasets = load_datasets(folders, all_splits=True)
    for dataset in datasets:
        require_scorable(dataset)
    return [first_split_only(site) if _may_have_learned(run, site) else site for site in datasets]


def _may_have_learned(run: str, dataset: Dataset) -> bool:
    workdir = Workdir(Path(run))
    if run == UNTRAINED or not workdir.description_path.exists():
        return run != UNTRAINED
    return any(s["task"] and s["name"] == dataset.name for s in workdir.description()["sites"])
