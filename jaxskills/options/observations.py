"""A gymnax world's observations, as options and learners see them: one array of numbers."""

from typing import Any

import jax
import jax.numpy as jnp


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


def _flatten(obs: Any, space: Any) -> jax.Array:
    if hasattr(space, "n"):
        return jax.nn.one_hot(obs, space.n, dtype=jnp.float32)
    if not hasattr(space, "spaces"):
        return jnp.asarray(obs, jnp.float32).ravel()
    names = sorted(space.spaces) if isinstance(space.spaces, dict) else range(len(space.spaces))
    return jnp.concatenate([_flatten(obs[name], space.spaces[name]) for name in names])
