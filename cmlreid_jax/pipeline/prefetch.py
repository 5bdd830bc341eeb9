"""Batches made ahead of the device by Grain, and the bar that counts them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import grain
from tqdm import tqdm

from cmlreid_jax.cores import usable_cores
from cmlreid_jax.runtime.cluster import is_leader

Item = TypeVar("Item")


@contextmanager
def prefetched(make: Callable[[int], Item], numbers: range) -> Iterator[Iterator[Item]]:
    """`make(n)` for each number, in order. `make` is pure, so the threads change no result."""
    if len(numbers) <= 1:
        yield map(make, numbers)
        return
    threads = usable_cores(at_most=12)
    options = grain.ReadOptions(threads, prefetch_buffer_size=threads + 1)
    source = grain.MapDataset.range(numbers.start, numbers.stop, numbers.step)
    iterator = iter(source.map(make).to_iter_dataset(options))
    try:
        yield iterator
    finally:
        iterator.close()


def progress_bar(label: str | None, images: int, done: int = 0) -> Any:
    """Images a second and time left, on host 0's standard error. No label, no bar."""
    return tqdm(
        desc=label,
        total=images,
        initial=done,
        unit=" images",
        disable=label is None or not is_leader(),
        mininterval=0.5 if sys.stderr.isatty() else 30,  # A job's log file stays readable.
        dynamic_ncols=True,
    )
