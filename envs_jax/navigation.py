"""Walking to a goal in a grid, by the rules of Cannon and Şimşek's MetaGrid suite."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import spaces
from jax import lax
from numpy.typing import ArrayLike

from envs_jax.grid import MOVES, GridParams, GridState, GridWorld, as_arrays, lookup, walk

START = (1, 1)
WINDOW = 7
GOAL_REWARD = 1.0
STEP_REWARD = -0.001


@struct.dataclass
class NavigationParams(GridParams):
    domain_size: jax.Array = struct.field(kw_only=True)  # [] scales the observed distance


def task(
    walls: ArrayLike,
    goal: ArrayLike,
    start: ArrayLike = START,
    domain_size: float = 14,
    max_steps: int = 500,
) -> NavigationParams:
    """The params of one task, as arrays. Jittable, so it checks nothing."""
    return NavigationParams(
        **as_arrays(walls=jnp.asarray(walls, bool), start=start, goal=goal),
        **as_arrays(domain_size=1.0 * domain_size, max_steps_in_episode=max_steps),
    )


def goal_cells(walls: Any, domain_size: float) -> Any:
    """Where a goal may lie, [rows, cols]: on floor at least `domain_size / 2` from the start."""
    rows, cols = np.indices(walls.shape)
    return ~walls & (np.hypot(rows - START[0], cols - START[1]) >= domain_size / 2)


class Navigation(GridWorld):
    """Four moves, and a view of the nearby walls and of the way to the goal."""

    num_actions = len(MOVES)

    def step_env(
        self, key: jax.Array, state: GridState, action: Any, params: NavigationParams
    ) -> tuple[jax.Array, GridState, jax.Array, jax.Array, dict[str, Any]]:
        position = walk(state.position, jnp.asarray(MOVES)[action], params.walls)
        state = state.replace(position=position, time=state.time + 1)
        terminated = self.is_terminated(state, params)
        reward = jnp.where(terminated, GOAL_REWARD, STEP_REWARD).astype(jnp.float32)
        return self.get_obs(state, params), state, reward, terminated, {}

    def get_obs(self, state: GridState, params: NavigationParams, key: Any = None) -> jax.Array:
        """The 7x7 window of walls, then the goal's bearing and its distance."""
        padded = jnp.pad(jnp.float32(params.walls), WINDOW // 2, constant_values=1)
        window = lax.dynamic_slice(padded, tuple(jnp.uint32(state.position)), (WINDOW, WINDOW))
        below, left = params.goal[0] - state.position[0], state.position[1] - params.goal[1]
        rows, cols = params.walls.shape
        bearing = lookup(_bearings(rows, cols), below + rows, left + cols)
        distance = 2 * jnp.sqrt(jnp.float32(below**2 + left**2)) / params.domain_size
        return jnp.concatenate([window.ravel(), jnp.stack([bearing, distance])], dtype=jnp.float32)

    def observation_space(self, params: NavigationParams) -> spaces.Box:
        farthest = 2 * np.linalg.norm(params.walls.shape) / params.domain_size
        low = jnp.array([0.0] * WINDOW**2 + [-2.0, 0.0])
        high = jnp.array([1.0] * WINDOW**2 + [2.0, farthest])
        return spaces.Box(low, high, low.shape, jnp.float32)


@cache
def _bearings(rows: int, cols: int) -> np.ndarray:
    """Of a goal that lies `i - rows` below and `j - cols` to the left. An arctangent is slow."""
    # Converting integers gives a goal straight above +0, and so the bearing +2, not -2.
    below, left = np.mgrid[-rows:rows, -cols:cols].astype(np.float32)
    with jax.ensure_compile_time_eval():
        return np.asarray(jnp.arctan2(left, np.where(below == 0, 1e-5, below)) * (2 / jnp.pi))
