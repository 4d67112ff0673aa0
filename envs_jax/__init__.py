"""Grid worlds as gymnax environments that also number their states."""

from envs_jax.navigation import Navigation, NavigationParams, NavigationState
from envs_jax.registry import from_text, make

__all__ = ["Navigation", "NavigationParams", "NavigationState", "from_text", "make"]
