"""Reads many photos at once."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from cmlreid_jax.cores import usable_cores

Result = TypeVar("Result")

_WINDOW = 1024  # rows in hand at once, which bounds memory
_MAX_THREADS = 8


def map_rows(work: Callable[[int], Result], rows: np.ndarray, label: str) -> Iterator[Result]:
    """`work` of each row, in order. Threads overlap decoding, and the waits for a slow disk."""
    threads = usable_cores(_MAX_THREADS)
    bar = tqdm(total=len(rows), desc=label, unit="photo", delay=2, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, bar:
        for start in range(0, len(rows), _WINDOW):
            chunks = np.array_split(rows[start : start + _WINDOW], 2 * threads)
            for results in pool.map(lambda chunk: list(map(work, chunk.tolist())), chunks):
                yield from results
                bar.update(len(results))
