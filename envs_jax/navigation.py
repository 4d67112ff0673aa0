"""Walking to a goal in a grid, by the rules of Cannon and Şimşek's MetaGrid suite."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jax import lax
from numpy.typing import ArrayLike

from envs_jax import rendering

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]], np.int32)  # up, down, left, right
START = (1, 1)
WINDOW = 7
GOAL_REWARD = 1.0
STEP_REWARD = -0.001


@struct.dataclass
class NavigationState(environment.EnvState):
    position: jax.Array  # [2] (row, col)


@struct.dataclass
class NavigationParams(environment.EnvParams):
    """One task. Tasks whose maps have one shape share a compiled program."""

    walls: jax.Array = struct.field(kw_only=True)  # [rows, cols] bool, with the outer wall
    start: jax.Array = struct.field(kw_only=True)  # [2] (row, col)
    goal: jax.Array = struct.field(kw_only=True)  # [2] (row, col)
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
        max_steps_in_episode=jnp.asarray(max_steps, jnp.int32),
        walls=jnp.asarray(walls, bool),
        start=jnp.asarray(start, jnp.int32),
        goal=jnp.asarray(goal, jnp.int32),
        domain_size=jnp.asarray(domain_size, jnp.float32),
    )


def goal_cells(walls: Any, domain_size: float) -> Any:
    """Where a goal may lie, [rows, cols]: on floor at least `domain_size / 2` from the start."""
    rows, cols = np.indices(walls.shape)
    return ~walls & (np.hypot(rows - START[0], cols - START[1]) >= domain_size / 2)


def sample_goal(key: jax.Array, walls: Any, domain_size: float) -> jax.Array:
    """A uniform draw from `goal_cells`, as (row, col)."""
    score = jnp.where(goal_cells(walls, domain_size), jax.random.uniform(key, walls.shape), -1)
    return jnp.stack(jnp.divmod(score.argmax(), walls.shape[1]))


class Navigation(environment.Environment[NavigationState, NavigationParams]):
    """A deterministic grid. Its states are the cells inside the outer wall, row by row."""

    deterministic = True

    def __init__(self, params: NavigationParams, name: str = "Navigation") -> None:
        self._params = params
        self._name = name

    @property
    def default_params(self) -> NavigationParams:
        return self._params

    @property
    def name(self) -> str:
        return self._name

    @property
    def num_actions(self) -> int:
        return len(MOVES)

    def reset_env(
        self, key: jax.Array, params: NavigationParams
    ) -> tuple[jax.Array, NavigationState]:
        state = _state(params.start)
        return self.get_obs(state, params), state

    def step_env(
        self, key: jax.Array, state: NavigationState, action: Any, params: NavigationParams
    ) -> tuple[jax.Array, NavigationState, jax.Array, jax.Array, dict[str, Any]]:
        ahead = state.position + jnp.asarray(MOVES)[action]
        blocked = jnp.asarray(params.walls)[ahead[0], ahead[1]]
        state = _state(jnp.where(blocked, state.position, ahead), state.time + 1)
        terminated = self.is_terminated(state, params)
        reward = jnp.where(terminated, GOAL_REWARD, STEP_REWARD).astype(jnp.float32)
        return self.get_obs(state, params), state, reward, terminated, {}

    def is_terminated(self, state: NavigationState, params: NavigationParams) -> jax.Array:
        return (state.position == params.goal).all()

    def get_obs(
        self, state: NavigationState, params: NavigationParams | None = None, key: Any = None
    ) -> jax.Array:
        """The 7x7 window of walls, then the goal's bearing and its distance."""
        params = self._params if params is None else params
        padded = jnp.pad(params.walls, WINDOW // 2, constant_values=True)
        window = lax.dynamic_slice(padded, tuple(state.position), (WINDOW, WINDOW))
        # Subtracting integers gives a goal straight above +0, and so the bearing +2, not -2.
        below = (params.goal[0] - state.position[0]).astype(jnp.float32)
        left = (state.position[1] - params.goal[1]).astype(jnp.float32)
        bearing = jnp.arctan2(left, jnp.where(below == 0, 1e-5, below)) * (2 / jnp.pi)
        distance = 2 * jnp.sqrt(below**2 + left**2) / params.domain_size
        return jnp.concatenate([window.ravel(), jnp.stack([bearing, distance])], dtype=jnp.float32)

    def num_states(self, params: NavigationParams) -> int:
        rows, cols = params.walls.shape[-2:]
        return (rows - 2) * (cols - 2)

    def state_index(self, state: NavigationState, params: NavigationParams) -> jax.Array:
        return (state.position[0] - 1) * (params.walls.shape[-1] - 2) + state.position[1] - 1

    def state_at(self, index: jax.Array, params: NavigationParams) -> NavigationState:
        return _state(jnp.stack(jnp.divmod(index, params.walls.shape[-1] - 2), axis=-1) + 1)

    def occupiable(self, params: NavigationParams) -> jax.Array:
        """Which numbered states an agent can be in, [states]."""
        return ~jnp.asarray(params.walls)[1:-1, 1:-1].ravel()

    def action_space(self, params: NavigationParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(len(MOVES))

    def observation_space(self, params: NavigationParams) -> spaces.Box:
        farthest = 2 * np.linalg.norm(params.walls.shape) / params.domain_size
        low = jnp.array([0.0] * WINDOW**2 + [-2.0, 0.0])
        high = jnp.array([1.0] * WINDOW**2 + [2.0, farthest])
        return spaces.Box(low, high, low.shape, jnp.float32)

    def state_space(self, params: NavigationParams) -> spaces.Dict:
        position = spaces.Box(0, jnp.array(params.walls.shape) - 1, (2,), jnp.int32)
        time = spaces.Discrete(params.max_steps_in_episode + 1)
        return spaces.Dict({"time": time, "position": position})

    def render(
        self, state: NavigationState, params: NavigationParams, ax: "Axes | None" = None
    ) -> "tuple[FigureBase, Axes]":
        """Draw the state with Matplotlib, as gymnax's own environments do."""
        return rendering.draw(self.pixels(state, params), ax)

    def pixels(self, state: NavigationState, params: NavigationParams) -> jax.Array:
        """The state as an image with one pixel a cell, [rows, cols, 3] uint8. Jittable."""
        return rendering.pixels(params.walls, goal=params.goal, agent=state.position)


def _state(position: Any, time: Any = 0) -> NavigationState:
    return NavigationState(
        time=jnp.asarray(time, jnp.int32),
        position=jnp.asarray(position, jnp.int32),
    )
