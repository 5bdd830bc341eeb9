"""A task's photos as the step and the transforms take them."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jax.sharding import Mesh

from cmlreid_jax.clip.image_tower import ImageTower
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.methods.stage import Batch, Params, SiteSize, Stage, Task
from cmlreid_jax.pipeline.embedding import embed_photos
from cmlreid_jax.pipeline.photos import TrainingPhotos
from cmlreid_jax.pipeline.sampling import Sampler
from cmlreid_jax.runtime.hardware import on_accelerator
from cmlreid_jax.runtime.mesh import place, place_rows, split_along
from cmlreid_jax.training.state import Position
from cmlreid_jax.training.step import Feed

MOST_STEPS_PER_DISPATCH = 24


def describe_task(index: int, sites: Sequence[Dataset], earlier_states: Iterable[str] = ()) -> Task:
    def size(site: Dataset) -> SiteSize:
        return SiteSize(len(site.train), len(np.unique(site.labels.people[site.train])))

    states = frozenset(site.state for site in sites)
    return Task(index, tuple(map(size, sites)), states, frozenset(earlier_states))


def steps_per_dispatch(stage: Stage, first: int) -> int:
    """A step on features is quicker than its launch on an accelerator, so several go together.

    The count divides the steps that remain, so the stage compiles once.
    """
    if stage.reads == "images" or not on_accelerator():
        return 1
    whole = math.gcd(stage.steps, first)
    return max(count for count in range(1, MOST_STEPS_PER_DISPATCH + 1) if whole % count == 0)


class Feeder:
    """Lives for one task. Its pixels and features go with it."""

    def __init__(
        self,
        sites: Sequence[Dataset],
        settings: Settings,
        tower: ImageTower,
        mesh: Mesh,
        poll: Callable[[], None],
    ) -> None:
        self.settings, self.tower, self.mesh, self.poll = settings, tower, mesh, poll
        self.name = " + ".join(site.name for site in sites)
        cache_bytes = int(settings.data.cache_gigabytes * 1e9)
        self.photos = photos = TrainingPhotos(sites, settings.model.size, cache_bytes)
        columns = (np.arange(len(photos)), photos.people, photos.outfits, photos.states)
        self.labels = np.stack(columns, axis=1, dtype=np.int32)
        self.cached: tuple[Params, np.ndarray] | None = None  # an encoder, and its features

    def features(self, encoder: Params) -> np.ndarray:
        """Only a whole pass is kept: a part has other batches, which round differently."""
        if self.cached is None or self.cached[0] is not encoder:
            self.cached = encoder, self._embed(encoder, np.arange(len(self.photos)))
        return self.cached[1]

    def transform_batch(self, encoder: Params, at_most: int | None, position: Position) -> Batch:
        total = len(self.photos)
        count = total if at_most is None else min(at_most, total)
        rows = np.arange(count) * total // max(count, 1)
        features = self.features(encoder) if count == total else self._embed(encoder, rows)
        key = self._key(position._replace(step=0), stream=1)
        return Batch(*place((features, *self.labels[rows].T, key, np.float32(0)), self.mesh))

    def feeds(
        self, stage: Stage, position: Position, encoder: Params, steps: int
    ) -> Callable[[int], Feed]:
        """The function from a step's number to the feed of `steps` steps that starts there."""
        seed = (self.settings.seed, position.task, position.stage)
        photos = self.photos
        views = np.stack([photos.cameras, photos.outfits], 1) if stage.varied_views else None
        sampler = Sampler(photos.people, self.settings.batch, seed, views)
        sharding = split_along(self.mesh, axis=1)
        load: Callable[[np.ndarray], np.ndarray]
        if stage.reads == "images":
            load, shape = photos.batch, photos.cache.shape[1:]
        else:
            features = self.features(encoder)
            load, shape = features.__getitem__, features.shape[1:]

        def feed(first: int) -> Feed:
            numbers = range(first, first + steps)
            rows = np.stack([sampler.rows(step) for step in numbers])
            clock = [(stage.schedule(step), step / stage.steps) for step in numbers]
            keys = [self._key(position._replace(step=step)) for step in numbers]
            return Feed(
                place_rows(rows, sharding, load, shape),
                place_rows(rows, sharding, self.labels.__getitem__, self.labels.shape[1:]),
                place(np.array(clock, np.float32), self.mesh),
                place(np.stack(keys), self.mesh),
            )

        return feed

    def _key(self, position: Position, stream: int = 0) -> np.ndarray:
        """Made on the host, so that runs with different seeds share their compiled steps."""
        entropy = (self.settings.seed, *position)
        return np.random.SeedSequence(entropy, spawn_key=(stream,)).generate_state(2)

    def _embed(self, encoder: Params, rows: np.ndarray) -> np.ndarray:
        return embed_photos(
            self.tower,
            encoder,
            self.mesh,
            lambda numbers: self.photos.batch(rows[numbers]),
            len(rows),
            self.settings.model.size,
            f"{self.name}: features" if len(rows) else None,
            self.poll,
        )
