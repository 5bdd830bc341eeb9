"""Identity-balanced batches, as a pure function of the seed and the position."""

from functools import lru_cache

import numpy as np

from cmlreid_jax.config.settings import BatchShape


class Sampler:
    """Draws P people x K photos. People take turns in shuffled passes over all of them."""

    def __init__(self, people: np.ndarray, shape: BatchShape, seed: tuple[int, ...]) -> None:
        """`people` numbers each photo's person from 0, with no gaps."""
        self.shape, self.seed = shape, seed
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
        chosen = np.take_along_axis(lots.argsort(), np.arange(self.shape.images) % counts, 1)
        return self.by_person[self.starts[people, None] + chosen].ravel()

    def _shuffle(self, number: int) -> np.ndarray:
        return np.random.default_rng([*self.seed, 0, number]).permutation(len(self.counts))
