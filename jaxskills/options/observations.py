"""A gymnax world's observations, as options and learners see them: one array of numbers."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def encode(obs: Any, env: Any, params: Any) -> jax.Array:
    """An array stays as it is. A number from a `Discrete` space becomes one-hot, and the parts of
    a dict or tuple are laid end to end, as `gymnasium.spaces.flatten` does."""
    if hasattr(obs, "shape") and obs.shape:
        return obs
    return _flatten(obs, env.observation_space(params))


def count(env: Any, params: Any) -> int | None:
    """How many observations there are, if each is a single number."""
    size = getattr(env.observation_space(params), "n", None)
    return None if size is None else int(size)


@jax.jit
def look(options: Any, obs: jax.Array) -> tuple[Any, jax.Array]:
    """A set's view of each recorded observation, and its options that can start there."""

    def one(obs: jax.Array) -> tuple[Any, jax.Array]:
        view = options.view(obs, jnp.int32(-1))  # the states belong to no table
        return view, jnp.asarray(options.available(view))

    return lax.map(one, obs, batch_size=64)


def _flatten(obs: Any, space: Any) -> jax.Array:
    if hasattr(space, "n"):
        return jax.nn.one_hot(obs, space.n, dtype=jnp.float32)
    if not hasattr(space, "spaces"):
        return jnp.asarray(obs, jnp.float32).ravel()
    names = sorted(space.spaces) if isinstance(space.spaces, dict) else range(len(space.spaces))
    return jnp.concatenate([_flatten(obs[name], space.spaces[name]) for name in names])
