"""Reads many photos at once."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from tqdm import tqdm

Result = TypeVar("Result")

_CHUNK = 128
_MAX_THREADS = 8


def map_rows(work: Callable[[int], Result], rows: np.ndarray, label: str) -> Iterator[Result]:
    """`work` of each row, in order. Threads overlap decoding, and the waits for a slow disk."""
    chunks = [rows[start : start + _CHUNK].tolist() for start in range(0, len(rows), _CHUNK)]
    pool = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1))
    bar = tqdm(total=len(rows), desc=label, unit="photo", delay=2, leave=False, disable=None)
    try:
        for results in pool.map(lambda chunk: [work(row) for row in chunk], chunks):
            yield from results
            bar.update(len(results))
    finally:
        pool.shutdown(cancel_futures=True)
        bar.close()
