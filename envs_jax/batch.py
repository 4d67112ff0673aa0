"""Many copies of a world that step together, driven from Python."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from numpy.typing import NDArray


class Step(NamedTuple):
    """What one primitive step gave each slot, [slots, ...]."""

    obs: Any  # to act on: where an episode has ended, the first of the next
    reward: NDArray[np.floating]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    final_obs: Any  # where `truncated`, the observation really reached


class Batch(Protocol):
    """Slots that begin a new episode as soon as one ends, without spending a step on it."""

    num_actions: int

    def reset(self) -> Any:
        """The first observation of each slot."""
        ...

    def step(self, actions: NDArray[np.integer], active: NDArray[np.bool_] | None = None) -> Step:
        """Slots that are not `active` may be left as they are, and their results mean nothing."""
        ...


World = Callable[[int, int], Batch]  # from a seed and a number of slots


def batched(env: Any, params: Any) -> World:
    """A gymnax environment as a `World`. With a list of params, the slots take them in turn."""
    return partial(_Gymnax, env, params if isinstance(params, list) else [params])


class _Gymnax:
    def __init__(self, env: Any, tasks: list[Any], seed: int, slots: int) -> None:
        self.num_actions: int = env.num_actions
        self._env, self._keys = env, jax.random.split(jax.random.key(seed), slots)
        each = (tasks[slot % len(tasks)] for slot in range(slots))
        self._params = jax.device_put(jax.tree.map(lambda *x: np.stack(x), *each))

    def reset(self) -> Any:
        obs, self._state = jax.vmap(self._env.reset)(self._keys, self._params)
        return np.asarray(obs)

    def step(self, actions: NDArray[np.integer], active: NDArray[np.bool_] | None = None) -> Step:
        self._keys, self._state, step = _step(
            self._env, self._keys, self._state, actions, self._params
        )
        return Step(*map(np.asarray, step))


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, 0, 0, 0))
def _step(env: Any, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
    key, later = jax.random.split(key)
    obs, state, reward, terminated, truncated, info = env.step(key, state, action, params)
    return later, state, Step(obs, reward, terminated, truncated, info["final_observation"])
