"""Timing that the benchmarks share."""

import os
import time
from collections.abc import Callable

import numpy as np


def use_one_core() -> None:
    """Call before JAX first computes, which is when it starts its threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def best_rates(*runs: Callable[[], int], repeats: int = 7) -> list[float]:
    """Each run's best count a second, after a warm-up. They alternate, to share any noise."""
    rates = np.zeros((1 + repeats, len(runs)))
    for repeat, column in np.ndindex(rates.shape):
        start = time.perf_counter()
        rates[repeat, column] = runs[column]() / (time.perf_counter() - start)
    return rates[1:].max(axis=0).tolist()
