"""The keys and orders that come from a seed."""

import zlib
from collections import deque
from collections.abc import Iterable

import jax


def key_for(seed: int, *purpose: str) -> jax.Array:
    """A key that depends on nothing else that the run was asked for."""
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32("/".join(purpose).encode()))


def rotated(names: Iterable[str], seed: int) -> list[str]:
    """An order unlike the next seed's, so that their threads compile different programs."""
    order = deque(names)
    order.rotate(seed)
    return list(order)
