"""Seeds: the keys that come from them, and running many at once."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

from jaxskills import hardware

_SEEDS_ON_AN_ACCELERATOR = 10

T = TypeVar("T")


def key_for(seed: int, *purpose: str) -> jax.Array:
    """A key that depends on nothing else that the run was asked for."""
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32("/".join(purpose).encode()))


def over_seeds(seeds: Sequence[int], work: Callable[[Sequence[int]], list[T]]) -> list[T]:
    """Run `work` on groups of seeds: one seed for each core, or many at once on an accelerator."""
    size, workers = (1, hardware.cores()) if hardware.on_cpu() else (_SEEDS_ON_AN_ACCELERATOR, 1)
    groups = [seeds[i : i + size] for i in range(0, len(seeds), size)]
    pool = ThreadPoolExecutor(workers)
    try:
        return [item for group in pool.map(work, groups) for item in group]
    finally:
        pool.shutdown(cancel_futures=True)


def rotated(names: Iterable[str], seed: int) -> list[str]:
    """An order unlike the next seed's, so that their threads compile different programs."""
    order = deque(names)
    order.rotate(seed)
    return list(order)
