"""Identity-balanced batches, as a pure function of the seed and the position."""

from functools import lru_cache

import numpy as np

from cmlreid_jax.config.settings import BatchShape


class Sampler:
    """Draws P people x K photos. People take turns in shuffled passes over all of them."""

    def __init__(
        self,
        people: np.ndarray,
        shape: BatchShape,
        seed: tuple[int, ...],
        views: np.ndarray | None = None,
    ) -> None:
        """`people` numbers each photo's person from 0, with no gaps.

        `views` is (photos, labels). A person's K photos then share as few labels as they can.
        """
        self.shape, self.seed, self.views = shape, seed, views
        self.by_person = np.argsort(people, kind="stable")
        self.counts = np.bincount(people)
        self.starts = np.cumsum(self.counts) - self.counts
        self.order_of_pass = lru_cache(maxsize=16)(self._shuffle)

    def rows(self, step: int) -> np.ndarray:
        """The photos of one batch, a person's together. Only a person with under K has repeats."""
        number, turn = divmod(step, len(self.counts) // self.shape.people)
        people = self.order_of_pass(number)[turn * self.shape.people :][: self.shape.people]
        counts = self.counts[people, None]
        lots = np.random.default_rng([*self.seed, 1, step]).random((len(people), counts.max()))
        lots[np.arange(counts.max()) >= counts] = np.inf
        photos = self.by_person[self.starts[people, None] + np.arange(counts.max()) % counts]
        order = lots.argsort() if self.views is None else self._varied(lots, self.views[photos])
        chosen = np.take_along_axis(order, np.arange(self.shape.images) % counts, 1)
        return np.take_along_axis(photos, chosen, 1).ravel()

    def _varied(self, lots: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Each pick shares the fewest labels with those before it. Lots, under 1, break ties."""
        everyone, picks = np.arange(len(lots)), []
        for _ in range(self.shape.images):
            picks.append(pick := lots.argmin(1))
            lots = lots + (views == views[everyone, pick, None]).sum(-1)
            lots[everyone, pick] = np.inf
        return np.stack(picks, axis=1)

    def _shuffle(self, number: int) -> np.ndarray:
        return np.random.default_rng([*self.seed, 0, number]).permutation(len(self.counts))
