"""What differs between a CPU and an accelerator: how a batch of long loops is best run.

An accelerator runs the batch side by side. A CPU is fastest with one loop at a time, whose
tables then stay in its cache.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")
_ROWS_AT_ONCE = 8


def on_cpu() -> bool:
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return bool(getattr(device, "platform", device) == "cpu")


def on_host(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)` on the CPU, unless it is being traced or `JAX_PLATFORMS` is set.

    This is for scalar loops, each pass of which costs a GPU as much as thousands cost a CPU.
    """
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(args))
    if on_cpu() or traced or jax.config.jax_platforms:  # type: ignore[attr-defined]
        return function(*args)
    with jax.default_device(host := jax.local_devices(backend="cpu")[0]):
        return jax.device_get(function(*jax.device_put(args, host)))


def cores() -> int:
    """The CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def long_loop(loop: Callable[..., T]) -> Callable[..., T]:
    """On a CPU, `vmap` runs `loop` one item at a time, so none waits for another or is copied."""
    return sequential_vmap(loop) if on_cpu() else loop


def each(function: Callable[[Any], T], rows: Any) -> T:
    """`function` mapped over `rows`: one at a time on a CPU, and otherwise side by side."""
    return lax.map(function, rows) if on_cpu() else jax.vmap(function)(rows)


def kernel(loop: Callable[..., T]) -> Callable[..., T]:
    """A `long_loop` that, on a CPU, is compiled into one native function.

    XLA otherwise dispatches each operation of a loop's body by itself, which costs some twenty
    times the arithmetic of a scalar loop. It avoids that for loops over small arrays by moving
    them into a call marked `xla_cpu_small_call`; this sets the same mark at any size. Such a call
    cannot hold a scatter, sort or callback, so `loop` must update arrays with `put`.
    """
    if not on_cpu():
        return loop

    def using_all(*args: Any) -> tuple[T, Any]:
        # XLA aborts on such a call if an argument goes unused, so a piece of each is returned.
        pieces = jax.tree.map(lambda x: x.ravel()[:1], lax.optimization_barrier(args))
        return loop(*args), pieces

    def marked(*args: Any) -> T:
        # A constant would go unused too, since XLA copies it into the call unless it is hidden.
        outputs = jax.jit(using_all)(*lax.optimization_barrier(args))
        # Marking a value marks the operation that made it, here the whole call.
        outputs = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
        result: T = lax.optimization_barrier(outputs)[0]
        return result

    return long_loop(marked)


def batch_last(function: Callable[..., T], shared: Any, *item: jax.Array) -> T:
    """`function(shared, *item)`, which is given one more axis on each of `item`, and returns it.

    `vmap` widens that last axis, where it would otherwise add a first. Picking rows of `shared`
    and reducing over them then handles whole vectors of items.
    """

    def plain(shared: Any, batch: list[jax.Array]) -> T:
        return function(shared, *batch)

    widening = custom_vmap(plain)

    @widening.def_vmap
    def widen(size: int, mapped: list[Any], shared: Any, batch: list[jax.Array]) -> tuple[T, Any]:
        if any(jax.tree.leaves(mapped[0])):
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
            results = jax.vmap(plain, axes)(shared, batch)
        else:
            pairs = zip(batch, mapped[1], strict=True)
            full = (x if is_mapped else lax.broadcast(x, [size]) for x, is_mapped in pairs)
            wider = [lax.collapse(jnp.moveaxis(x, 0, -2), x.ndim - 2) for x in full]
            results = jax.tree.map(
                lambda x: jnp.moveaxis(x.reshape(*x.shape[:-1], size, batch[0].shape[-1]), -2, 0),
                widening(shared, wider),
            )
        return results, jax.tree.map(lambda _: True, results)

    return jax.tree.map(lambda x: x[..., 0], widening(shared, [x[..., None] for x in item]))


def take(array: jax.Array, *index: Any) -> jax.Array:
    """`array[index]` for scalar indices, without the cost of allowing negative ones."""
    rest = array.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    return lax.dynamic_slice(array, _corner(array, index), sizes).reshape(rest)


def put(array: jax.Array, value: jax.Array, *index: Any) -> jax.Array:
    """`array.at[index].set(value)` for scalar indices, without a scatter."""
    piece = jnp.asarray(value, array.dtype)[(None,) * len(index)]
    corner = _corner(array, index)
    return lax.dynamic_update_slice(array, piece, corner)


def _corner(array: jax.Array, index: tuple[Any, ...]) -> list[jax.Array]:
    return [jnp.asarray(i, jnp.uint32) for i in index + (0,) * (array.ndim - len(index))]


def select(condition: jax.Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two pytrees, for a condition that broadcasts to every leaf."""
    result: T = jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
    return result


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bundle:
    """A pytree as one array for each dtype, to carry between short compiled calls.

    Each array that enters or leaves a call costs about as much as a simple world's step.
    """

    arrays: list[jax.Array]
    # The tree's structure, and each leaf's array, first place and shape.
    layout: tuple[Any, tuple[Any, ...]] = field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Any) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        parts: dict[Any, list[jax.Array]] = {}
        places = []
        for leaf in map(jnp.asarray, leaves):
            alike = parts.setdefault(leaf.dtype, [])
            places.append((list(parts).index(leaf.dtype), sum(map(len, alike)), leaf.shape))
            alike.append(leaf.ravel())
        return cls([jnp.concatenate(x) for x in parts.values()], (structure, tuple(places)))

    def open(self) -> Any:
        structure, places = self.layout
        return structure.unflatten(
            self.arrays[i][first : first + math.prod(shape)].reshape(shape)
            for i, first, shape in places
        )


def in_batches(function: Callable[..., T], size: int, *columns: Any) -> T:
    """`function` on `size` rows at a time, so that it compiles once, with results in NumPy."""
    rows = len(columns[0])
    batches = np.resize(np.arange(rows), (-(-rows // size), size))
    parts = [function(*(column[batch] for column in columns)) for batch in batches]
    return joined(parts, rows)


def joined(parts: Sequence[T], rows: int) -> T:
    """Batches end to end in NumPy, without the padding after the first `rows`."""
    whole: T = jax.tree.map(lambda *x: np.concatenate(x)[:rows], *parts)
    return whole


def only_where(needed: jax.Array, function: Callable[[Any], T], batch: Any) -> T:
    """`function(batch)` in the rows that are `needed`. The other rows hold zeros or their values.

    If none is needed it is not run. A CPU also skips the other rows, a few at a time.
    """
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, batch))
    size = len(needed)
    if not on_cpu() or size <= _ROWS_AT_ONCE:
        return lax.cond(needed.any(), function, lambda _: blank, batch)
    order = jnp.flatnonzero(needed, size=size + _ROWS_AT_ONCE, fill_value=size)

    def some(turn: jax.Array, filled: T) -> T:
        rows = lax.dynamic_slice_in_dim(order, turn * _ROWS_AT_ONCE, _ROWS_AT_ONCE)
        values = function(jax.tree.map(lambda x: x[rows], batch))
        return jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), filled, values)

    return lax.fori_loop(0, -(-needed.sum() // _ROWS_AT_ONCE), some, blank)


def random_bits(seed: jax.Array, counter: Any) -> jax.Array:
    """A Weyl sequence through MurmurHash3's finaliser. Threefry would outweigh a whole decision."""
    x = seed + jnp.uint32(counter) * jnp.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
