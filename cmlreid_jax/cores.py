"""How many threads are worth starting."""

import os


def usable_cores(at_most: int) -> int:
    """Those that this process may run on: a Slurm job has fewer than its machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, at_most)
