"""MiniGrid's rooms (Chevalier-Boisvert et al. 2023), with Dec-Options' view and rewards."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from envs_jax.grid import GridParams, GridState, GridWorld, as_arrays, draw_cell, walk

ARROWS = ">V<^"  # east, south, west, north
AHEAD = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]], np.int32)
VIEW = 5
SOURCE_RULES: dict[str, Any] = {"step_reward": -1, "max_steps": 1000}
TARGET_RULES: dict[str, Any] = {"step_reward": 0, "max_steps": 361}

# View cell (x, y) lies 4 - y cells ahead and x - 2 to the right, [direction, x, y, 2].
_X, _Y = np.indices((VIEW, VIEW), np.int32)[..., None]
_OFFSETS = np.array([(VIEW - 1 - _Y) * AHEAD[d] + (_X - 2) * AHEAD[(d + 1) % 4] for d in range(4)])


@struct.dataclass
class MiniGridState(GridState):
    direction: jax.Array  # [] an index into AHEAD


@struct.dataclass
class MiniGridParams(GridParams):
    start_direction: jax.Array = struct.field(kw_only=True)  # []
    step_reward: jax.Array = struct.field(kw_only=True)  # [] the goal pays 1 more


def task(
    walls: Any, start: Any, direction: Any, goal: Any, step_reward: float, max_steps: int
) -> MiniGridParams:
    """The params of one task, as arrays. Jittable, so it checks nothing."""
    return MiniGridParams(
        **as_arrays(walls=walls, start=start, start_direction=direction, goal=goal),
        **as_arrays(step_reward=1.0 * step_reward, max_steps_in_episode=max_steps),
    )


@jax.jit
def generate_crossing(key: jax.Array) -> MiniGridParams:
    """A 9x9 SimpleCrossing: one wall across the room, with one gap in it."""
    upright, place, gap = jax.random.randint(key, (3,), jnp.array([0, 1, 1]), jnp.array([2, 4, 8]))
    rows, cols = jnp.indices((9, 9))
    walls = (rows % 8 == 0) | (cols % 8 == 0) | ((rows == 2 * place) & (cols != gap))
    return task(jnp.where(upright, walls.T, walls), (1, 1), 0, (7, 7), **SOURCE_RULES)


@jax.jit
def generate_four_rooms(key: jax.Array) -> MiniGridParams:
    """A 19x19 FourRooms: a door in each inner wall, and any start and goal."""
    door_key, start_key, direction_key, goal_key = jax.random.split(key, 4)
    doors = jax.random.randint(door_key, (2, 2), 1, 9) + jnp.array([0, 9])
    rows, cols = jnp.indices((19, 19))
    walls = (
        ((rows % 9 == 0) | (cols % 9 == 0)).at[doors[0], 9].set(False).at[9, doors[1]].set(False)
    )
    start = draw_cell(start_key, ~walls)
    goal = draw_cell(goal_key, (~walls).at[start[0], start[1]].set(False))
    return task(walls, start, jax.random.randint(direction_key, (), 0, 4), goal, **TARGET_RULES)


class MiniGrid(GridWorld):
    """Turn left, turn right or go forward, seeing 5x5 cells ahead but not through walls."""

    num_actions = 3

    def num_modes(self, params: MiniGridParams) -> int:
        return len(AHEAD)

    def mode(self, state: MiniGridState) -> jax.Array:
        return state.direction

    def make_state(self, position: jax.Array, mode: Any, params: MiniGridParams) -> MiniGridState:
        return MiniGridState(**as_arrays(time=0, position=position, direction=mode))

    def start_mode(self, params: MiniGridParams) -> jax.Array:
        return params.start_direction

    def step_env(
        self, key: jax.Array, state: MiniGridState, action: Any, params: MiniGridParams
    ) -> tuple[jax.Array, MiniGridState, jax.Array, jax.Array, dict[str, Any]]:
        direction = (state.direction + (action == 1) - (action == 0)) % 4
        position = walk(state.position, jnp.asarray(AHEAD)[direction] * (action == 2), params.walls)
        state = MiniGridState(state.time + 1, position, direction)
        terminated = self.is_terminated(state, params)
        return self.get_obs(state, params), state, params.step_reward + terminated, terminated, {}

    def get_obs(self, state: MiniGridState, params: MiniGridParams, key: Any = None) -> jax.Array:
        """Floor, wall, goal and an unused bit per seen cell, by column; then the direction."""
        cells = state.position + jnp.asarray(_OFFSETS)[state.direction]
        # Beyond the map, the nearest cell of its outer wall stands in.
        row, col = (jnp.clip(cells[..., i], 0, n - 1) for i, n in enumerate(params.walls.shape))
        wall = jnp.asarray(params.walls)[row, col]
        goal = (cells == params.goal).all(axis=-1) & _OFFSETS[0].any(axis=-1)  # not underfoot
        kind = jnp.where(_visible(wall), wall + 2 * goal, 4)
        return jnp.eye(5, 4, dtype=jnp.float32)[jnp.append(kind.ravel(), state.direction)].ravel()

    def render(self, state: MiniGridState, params: MiniGridParams, ax: Any = None) -> Any:
        figure, ax = super().render(state, params, ax)
        row, col = np.asarray(state.position)
        ax.plot(col, row, ARROWS[state.direction].lower(), color="white")
        return figure, ax


def _light_tables() -> tuple[np.ndarray, np.ndarray]:
    """For a row of the view as five bits: from the cells that light enters and those that are
    clear, the cells seen and those where light enters the next row. Both are [32, 32]."""
    seen, clear = np.indices((2**VIEW,) * 2, np.int32)
    for _ in range(VIEW):
        lit = seen & clear
        spread = (lit | lit << 1 | lit >> 1) % 2**VIEW
        seen = seen | spread
    return seen, spread


_SEEN, _ONWARD = _light_tables()


def _visible(wall: jax.Array) -> jax.Array:
    """MiniGrid's occlusion, [x, y]. Light spreads sideways through clear cells, and then ahead."""
    xs = jnp.arange(VIEW)[:, None]
    clear = (~wall << xs).sum(axis=0)
    entering = [jnp.int32(1 << VIEW // 2)]
    for y in range(VIEW - 1, 0, -1):
        entering.insert(0, jnp.asarray(_ONWARD)[entering[0], clear[y]])
    return (jnp.asarray(_SEEN)[jnp.stack(entering), clear] >> xs) & 1 == 1
