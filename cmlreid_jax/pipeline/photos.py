"""A task's training photos: their labels, and their pixels decoded once into a bounded cache."""

import mmap
from collections.abc import Sequence

import numpy as np

from cmlreid_jax.datasets.table import STATES, Dataset
from cmlreid_jax.pipeline.decoding import dataset_photo, decode_photos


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
        self.cameras = _number(self.site, np.concatenate([part.cameras for part in labels]))
        self.states = np.array([STATES.index(site.state) for site in sites], np.int32)[self.site]
        photo_bytes = size[0] * size[1] * 3
        capacity = min(len(self), cache_bytes // photo_bytes)
        # Not from the heap, so that the pixels go back to the system when their task ends.
        pages = mmap.mmap(-1, max(capacity * photo_bytes, 1), flags=mmap.MAP_PRIVATE)
        self.cache = np.ndarray((capacity, *size, 3), np.uint8, pages)
        self.cached = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self.row)

    def batch(self, photos: np.ndarray) -> np.ndarray:
        """The pixels of an array of photo numbers."""
        hit = self.cached[photos]
        if hit.all():
            return self.cache[photos]
        missing = photos[~hit]
        sources = [dataset_photo(self.sites[self.site[n]], self.row[n]) for n in missing]
        pixels = np.empty(photos.shape + self.cache.shape[1:], np.uint8)
        pixels[hit], pixels[~hit] = self.cache[photos[hit]], decode_photos(sources, self.size)
        # Threads that race here write the same bytes, so no lock is needed.
        fits = ~hit & (photos < len(self.cache))
        self.cache[photos[fits]] = pixels[fits]
        self.cached[photos[fits]] = True
        return pixels


def _number(owners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    pairs = np.stack([owners, labels], axis=1)
    return np.unique(pairs, axis=0, return_inverse=True)[1].ravel().astype(np.int32)
