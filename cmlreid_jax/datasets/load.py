"""Finds a data set in a folder, by its inner layout, and loads it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cmlreid_jax.datasets.folder import Folder
from cmlreid_jax.datasets.listing import to_dataset
from cmlreid_jax.datasets.manifest import MANIFEST, read_manifest
from cmlreid_jax.datasets.own import changes_clothes, own_listing
from cmlreid_jax.datasets.table import Dataset


def load_dataset(folder: Path, *, max_train_people: int = 0) -> Dataset:
    top = Folder(folder)
    listing = own_listing("manifest", *read_manifest(folder / MANIFEST))
    state = "CC" if changes_clothes(listing.photos) else "SC"
    dataset = to_dataset(listing, folder, name=top.name, known=False, state=state)
    return _capped(dataset, max_train_people)


def _capped(dataset: Dataset, limit: int) -> Dataset:
    people = dataset.labels.people[dataset.train]
    present = np.unique(people)
    if not 0 < limit < len(present):
        return dataset
    return replace(
        dataset,
        train=dataset.train[people < present[limit]],
        protocol=f"{dataset.protocol[:-1]}; training is cut to the first {limit} people.",
        max_train_people=limit,
    )
