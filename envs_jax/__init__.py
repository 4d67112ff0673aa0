"""Grid worlds as gymnax environments that also number their states, and a bridge to Gymnasium."""

from envs_jax.batch import batched
from envs_jax.combogrid import ComboGrid, ComboParams
from envs_jax.grid import GridWorld
from envs_jax.host import from_gymnasium
from envs_jax.minigrid import MiniGrid, MiniGridParams
from envs_jax.navigation import Navigation, NavigationParams
from envs_jax.registry import from_text, make, read_map

__all__ = [
    "ComboGrid",
    "ComboParams",
    "GridWorld",
    "MiniGrid",
    "MiniGridParams",
    "Navigation",
    "NavigationParams",
    "batched",
    "from_gymnasium",
    "from_text",
    "make",
    "read_map",
]
