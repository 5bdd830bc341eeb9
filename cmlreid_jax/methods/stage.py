"""The contract between a method and the loop.

A method is a list of stages for each task. Everything here is pure: the loop owns the data, the
devices, the optimiser and the checkpoints.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax

from cmlreid_jax.clip.weights import Clip

# Nested dicts of arrays. params["encoder"] is the image tower, and the loop puts it there.
Params = dict[str, Any]
Memory = dict[str, Any]  # what is learned without the optimiser: prototypes, statistics
Metrics = dict[str, jax.Array]  # scalars, for the logs


def without(entries: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: part for name, part in entries.items() if name not in names}


class SiteSize(NamedTuple):
    images: int
    people: int


@dataclass(frozen=True)
class Task:
    index: int  # from 0
    sites: tuple[SiteSize, ...]
    states: frozenset[str] = frozenset()  # of its sites: "SC", "CC" or both
    earlier_states: frozenset[str] = frozenset()  # of every task before it

    @property
    def people(self) -> int:
        return sum(site.people for site in self.sites)


class Batch(NamedTuple):
    """Photos of the task. In a loss they are the global batch, however many devices hold it."""

    inputs: jax.Array  # augmented pixels (photos, height, width, 3), or cached f_v (photos, width)
    photos: jax.Array  # equal where a person with few photos was filled up with repeats
    people: jax.Array  # 0 to Task.people - 1
    outfits: jax.Array  # numbered across the task's people
    states: jax.Array  # 0 for SC, 1 for CC
    key: jax.Array
    progress: jax.Array  # share of the stage's steps that is done


Outcome = tuple[jax.Array, tuple[Memory, Metrics]]  # the loss, the new memory, and metrics
Loss = Callable[[Params, Memory, Batch], Outcome]


@dataclass(frozen=True)
class Transform:
    """A change of state between steps. It is jitted, and may add, resize or drop entries.

    Its batch holds the f_v, unaugmented and under the present encoder, of the task's photos:
    at most `photos` of them, evenly spaced, or all if that is None.
    """

    apply: Callable[[Params, Memory, Batch], tuple[Params, Memory]]
    photos: int | None = 0


class Group(NamedTuple):
    """How Adam treats some parameters."""

    rate: float
    decay: float = 0.0  # L2, added to the gradient


@dataclass(frozen=True)
class Stage:
    """Some steps of Adam, with new moments, on one loss."""

    name: str
    reads: Literal["images", "features"]
    trains: Mapping[str, Group]  # by path, such as "heads" or "encoder/block_3"; the rest is frozen
    steps: int
    schedule: Callable[[int], float]  # a step's multiplier on every group's rate
    loss: Loss
    before: tuple[Transform, ...] = ()
    after: tuple[Transform, ...] = ()
    varied_views: bool = False  # A person's photos in a batch differ in camera and outfit.
    whole_photos: bool = False  # Augmentation erases nothing.

    @property
    def trains_encoder(self) -> bool:
        return any(path.split("/")[0] == "encoder" for path in self.trains)


@dataclass(frozen=True)
class Method:
    stages: Callable[[Task], Sequence[Stage]]
    # What it needs beside the encoder, before the first task.
    init: Callable[[jax.Array, Clip], tuple[Params, Memory]] = lambda key, clip: ({}, {})
    # Per-photo readings of held-out f_v, for the paper's analyses.
    probe: Callable[[Params, Memory, jax.Array], dict[str, jax.Array]] | None = None
