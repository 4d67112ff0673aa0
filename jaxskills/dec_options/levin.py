"""The Levin loss of a set of options (section 4.2), in logarithms: the loss itself overflows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike, NDArray

from jaxskills import hardware
from jaxskills.hardware import put, take


def streaks(matches: NDArray[np.bool_]) -> NDArray[np.int32]:
    """How many steps in a row match, up to and including each, [..., steps].

    An option of length `z` can end with any step whose streak is at least `z`.
    """
    steps = np.arange(matches.shape[-1], dtype=np.int32)
    return steps - np.maximum.accumulate(np.where(matches, -1, steps), axis=-1)


def decision_table(jumps_at: Callable[[jax.Array], jax.Array], steps: int) -> jax.Array:
    """The fewest decisions that reach each state after the first, [steps, ...].

    The paper's Algorithm 1 leaves a state before it has counted every way into it, and so
    overcounts. This finishes each state first.

    Args:
        jumps_at: From a step, whether an option of length `i + 1` ends with it, [longest, ...].
            Trailing axes are a batch. A primitive action can always be taken.
    """

    def arrive(recent: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        fewest = jnp.where(jumps_at(step), recent, recent[0]).min(axis=0) + 1
        return jnp.concatenate([fewest[None], recent[:-1]]), fewest

    start = jnp.zeros(jax.eval_shape(jumps_at, 0).shape, jnp.int16 if steps < 2**15 else jnp.int32)
    return lax.scan(arrive, start, jnp.arange(steps))[1]


def fewest_decisions(covers: ArrayLike, lengths: ArrayLike) -> jax.Array:
    """The fewest options and primitive actions that reproduce a trajectory. Jittable.

    Args:
        covers: [options, steps] where each option, once started, reproduces the trajectory.
        lengths: [options] the steps that each takes. One that would overrun the end is not used.
    """
    shape = np.shape(covers)
    if len(shape) != 2 or np.shape(lengths) != shape[:1]:
        raise ValueError(
            f"covers must be [options, steps] and lengths [options], not {shape} and "
            f"{np.shape(lengths)}"
        )
    # Converting an array here would cost more than the count.
    return _fewest_decisions(
        *(x if hasattr(x, "dtype") else jnp.array(x) for x in (covers, lengths))
    )


@jax.jit
def _fewest_decisions(covers: jax.Array, lengths: jax.Array) -> jax.Array:
    steps = covers.shape[1]
    if covers.size == 0:
        return jnp.int32(steps)
    return hardware.kernel(_count_back)(covers.astype(bool).T, lengths.astype(jnp.int32))


def _count_back(covers: jax.Array, lengths: jax.Array) -> jax.Array:
    """From the end, so that each step reads one count for each option, however long that is."""
    steps = len(covers)
    lengths = jnp.where(lengths > 0, jnp.minimum(lengths, steps + 1), steps + 1)

    def earlier(done: jax.Array, left: jax.Array) -> jax.Array:
        step = steps - 1 - done
        after = left.at[step + lengths].get(mode="clip", wrap_negative_indices=False)
        fewest = jnp.where(take(covers, step), after, steps).min()
        return put(left, jnp.minimum(fewest, take(left, step + 1)) + 1, step)

    # The decisions left from each state, and then too many, for an option that would overrun.
    left = jnp.where(jnp.arange(steps + 2) == steps, 0, jnp.int32(steps))
    return lax.fori_loop(0, steps, earlier, left)[0]


def log_loss(steps: Any, choices: Any, decisions: Any) -> Any:
    """The logarithm of `steps * choices ** decisions`."""
    return np.log(steps) + decisions * np.log(np.float64(choices))
