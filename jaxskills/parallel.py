"""Independent rows of work, over every core or device of this process."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxskills import hardware, stopping

T = TypeVar("T")
S = TypeVar("S")
_ROWS = PartitionSpec("rows")


def uses_threads() -> bool:
    """A CPU is one device to JAX unless the user says otherwise, and threads fill its cores."""
    return hardware.on_cpu() and jax.local_device_count("cpu") == 1


def on_cores(function: Callable[[S], T], items: Iterable[S]) -> list[T]:
    """`map` in the one pool that all of a run's seeds share. `function` must not use it too."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def unless_stopped(item: S) -> T:
        stopping.check()
        with jax.default_device(device):  # which each thread has for itself
            return function(item)

    return list(_pool().map(unless_stopped, items))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(hardware.cores())


def alike(trees: Sequence[Any]) -> list[list[int]]:
    """The positions of the pytrees that have the same structure and shapes."""
    groups = defaultdict(list)
    for number, tree in enumerate(trees):
        leaves, structure = jax.tree.flatten(tree)
        groups[structure, tuple(map(np.shape, leaves))].append(number)
    return list(groups.values())


def map_rows(function: Callable[..., T], rows: tuple[Any, ...], *shared: Any) -> T:
    """`function(*row, *shared)` for each row of the pytrees, stacked in NumPy.

    A row's result does not depend on how they are divided. The same `function` compiles once.
    """
    count = len(jax.tree.leaves(rows)[0])
    if not uses_threads():
        return _on_devices(function, rows, shared, np.arange(count))
    most = -(-count // hardware.cores())
    size = min(range(most, most // 2, -1), key=lambda size: -count % size)  # the least padding

    def part(first: int) -> T:
        return jax.device_get(_part(function, size, np.int32(first), rows, shared))

    return hardware.joined(on_cores(part, range(0, count, size)), count)


def _mapped(function: Callable[..., T], rows: Any, shared: Any) -> T:
    return jax.vmap(lambda row: function(*row, *shared))(rows)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _part(function: Callable[..., T], size: int, first: Any, rows: Any, shared: Any) -> T:
    if (count := len(jax.tree.leaves(rows)[0])) > size:
        rows = _picked(rows, jnp.minimum(first + jnp.arange(size), count - 1))
    return _mapped(function, rows, shared)


def _on_devices(
    function: Callable[..., T], rows: Any, shared: Any, which: np.ndarray, roomy: bool = True
) -> T:
    """Each device takes equally many rows, some of them repeated. What does not fit is halved."""
    mesh = Mesh(np.array(jax.local_devices(backend="cpu" if hardware.on_cpu() else None)), "rows")
    each = -(-len(which) // mesh.size)
    if roomy and not hardware.on_cpu() and each < 128:  # idle rows cost less than compiling again
        each = max(16, 1 << (each - 1).bit_length())
    # Rows on the host are picked there, so that no device holds more than its share.
    on_host = any(isinstance(x, np.ndarray) for x in jax.tree.leaves(rows))
    try:
        some = (_picked if on_host else jax.jit(_picked))(rows, np.resize(which, each * mesh.size))
        some = jax.device_put(some, NamedSharding(mesh, _ROWS))
        return hardware.joined([jax.device_get(_sharded(function, mesh, some, shared))], len(which))
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        if each == 1:
            raise MemoryError("a single run does not fit into the device's memory") from error
    halves = filter(len, np.array_split(which, 2))
    parts = [_on_devices(function, rows, shared, half, False) for half in halves]
    return hardware.joined(parts, len(which))


def _picked(rows: Any, which: Any) -> Any:
    return jax.tree.map(lambda x: x[which], rows)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sharded(function: Callable[..., T], mesh: Mesh, rows: Any, shared: Any) -> T:
    # Unlike `vmap` alone, this lets each device leave its loops without asking the others.
    specs: Any = {"in_specs": (_ROWS, PartitionSpec()), "out_specs": _ROWS, "check_vma": False}
    return jax.shard_map(functools.partial(_mapped, function), mesh=mesh, **specs)(rows, shared)
