"""A task's training photos: their labels, and their pixels decoded once into a bounded cache."""

from collections.abc import Sequence

import numpy as np

from cmlreid_jax.datasets.images import open_image, to_pixels
from cmlreid_jax.datasets.table import STATES, Dataset


def decode_row(dataset: Dataset, row: int, size: tuple[int, int]) -> np.ndarray:
    return to_pixels(open_image(dataset.read(row), f"{dataset.name}: {dataset.paths[row]}"), size)


class TrainingPhotos:
    """The training rows of one or more sites, numbered from 0.

    People and outfits are renumbered without gaps, and sites never share a number. Photos past
    `cache_bytes` are decoded whenever they are drawn. The cache is in memory only.
    """

    def __init__(self, sites: Sequence[Dataset], size: tuple[int, int], cache_bytes: int) -> None:
        self.sites, self.size = sites, size
        self.site = np.repeat(np.arange(len(sites)), [len(site.train) for site in sites])
        self.row = np.concatenate([site.train for site in sites])
        labels = [site.labels[site.train] for site in sites]
        self.people = _number(self.site, np.concatenate([part.people for part in labels]))
        self.outfits = _number(self.people, np.concatenate([part.outfits for part in labels]))
        self.states = np.array([STATES.index(site.state) for site in sites], np.int32)[self.site]
        capacity = min(len(self), cache_bytes // (size[0] * size[1] * 3))
        self.cache = np.empty((capacity, *size, 3), np.uint8)
        self.cached = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self.row)

    def pixels(self, photo: int) -> np.ndarray:
        if self.cached[photo]:
            return self.cache[photo]
        pixels = decode_row(self.sites[self.site[photo]], int(self.row[photo]), self.size)
        if photo < len(self.cache):
            # Threads that race here write the same bytes, so no lock is needed.
            self.cache[photo] = pixels
            self.cached[photo] = True
        return pixels

    def batch(self, photos: np.ndarray) -> np.ndarray:
        if self.cached[photos].all():
            return self.cache[photos]
        pixels = np.stack([self.pixels(photo) for photo in photos.flat])
        return pixels.reshape(photos.shape + pixels.shape[1:])


def _number(owners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    pairs = np.stack([owners, labels], axis=1)
    return np.unique(pairs, axis=0, return_inverse=True)[1].ravel().astype(np.int32)
