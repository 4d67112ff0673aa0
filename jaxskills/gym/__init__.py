"""Worlds, with or without options, as Gymnasium environments.

Importing this module registers ours, as `jaxskills/FourRooms-v0` and so on.
"""

from functools import partial
from typing import Any

import gymnasium

import envs_jax
from envs_jax import registry
from jaxskills.gym.compiled import JaxEnv, from_gymnax
from jaxskills.gym.wrapper import WithOptions

__all__ = ["JaxEnv", "WithOptions", "from_gymnax"]


def _make(
    world: str,
    options: Any = None,
    gamma: float = 0.99,
    render_mode: str | None = None,
    **settings: Any,
) -> JaxEnv:
    return from_gymnax(*envs_jax.make(world, **settings), options, gamma, render_mode)


for _world in registry.WORLDS:
    _maker: Any = partial(_make, _world)
    _maker.metadata = JaxEnv.metadata  # which `gymnasium.make` reads for the render modes
    gymnasium.register(f"jaxskills/{_world}-v0", _maker)
