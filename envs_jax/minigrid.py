"""MiniGrid's rooms (Chevalier-Boisvert et al. 2023), with Dec-Options' view and rewards."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from envs_jax.grid import GridParams, GridState, GridWorld, as_arrays, draw_cell, lookup, walk

ARROWS = ">V<^"  # east, south, west, north
AHEAD = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]], np.int32)
VIEW = 5
SOURCE_RULES: dict[str, Any] = {"step_reward": -1, "max_steps": 1000}
TARGET_RULES: dict[str, Any] = {"step_reward": 0, "max_steps": 361}

# View cell (x, y) lies 4 - y cells ahead and x - 2 to the right. Sets of them are integers, where
# it has bit 5 y + x. The next bit serves the direction.
_CELLS = VIEW**2
_Y, _X = np.divmod(np.arange(_CELLS, dtype=np.int32), VIEW)
_AGENT_X, _AGENT_Y = VIEW // 2, VIEW - 1
# For each number of the observation, the bit that it tells of, and the kind that sets it.
_BIT = np.repeat(1 << np.append(VIEW * _X + _Y, _CELLS), 4).astype(np.int32)
_KIND = np.arange(len(_BIT), dtype=np.int32) % 4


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
        direction = (state.direction + (action == 1) - (action == 0)) & 3
        position = walk(state.position, lookup(AHEAD, direction) * (action == 2), params.walls)
        state = MiniGridState(state.time + 1, position, direction)
        terminated = self.is_terminated(state, params)
        return self.get_obs(state, params), state, params.step_reward + terminated, terminated, {}

    def get_obs(self, state: MiniGridState, params: MiniGridParams, key: Any = None) -> jax.Array:
        """Floor, wall, goal and an unused bit per seen cell, by column; then the direction."""
        # All is arithmetic on single numbers, which XLA fuses and vectorises over a batch.
        (row, col), (rows, cols), facing = state.position, params.walls.shape, state.direction
        sign = 1 - (facing & 2)
        down, east = sign * (facing & 1), sign * (~facing & 1)  # one step ahead
        ahead, right = _AGENT_Y - _Y, _X - _AGENT_X
        # Beyond the map, the nearest cell of its outer wall stands in.
        cells = jnp.clip(row + ahead * down + right * east, 0, rows - 1) * cols
        cells += jnp.clip(col + ahead * east - right * down, 0, cols - 1)
        wall = (jnp.int32(lookup(jnp.ravel(params.walls), cells)) << VIEW * _Y + _X).sum()
        below, beside = params.goal[0] - row, params.goal[1] - col
        x, y = _AGENT_X + below * east - beside * down, _AGENT_Y - below * down - beside * east
        shown = (jnp.uint32(x) < VIEW) & (jnp.uint32(y) < VIEW) & ((below | beside) != 0)
        goal = jnp.where(shown, 1 << VIEW * y + x, 0)
        # A kind has two bits: wall and goal, or those of the direction.
        low, high = wall | (facing & 1) << _CELLS, goal | (facing >> 1) << _CELLS
        matches = (low ^ (_KIND & 1) - 1) & (high ^ (_KIND >> 1) - 1)
        return jnp.float32(matches & (_visible(wall) | 1 << _CELLS) & _BIT != 0)

    def render(self, state: MiniGridState, params: MiniGridParams, ax: Any = None) -> Any:
        figure, ax = super().render(state, params, ax)
        row, col = np.asarray(state.position)
        ax.plot(col, row, ARROWS[state.direction].lower(), color="white")
        return figure, ax


def _light_table() -> np.ndarray:
    """For a row of the view as five bits: from the cells that light enters and those that are
    walls, the cells seen and, in the bits above, those where light enters the next row."""
    seen, wall = np.indices((2**VIEW,) * 2, np.int32)
    for _ in range(VIEW):
        lit = seen & ~wall
        spread = (lit | lit << 1 | lit >> 1) % 2**VIEW
        seen = seen | spread
    return (seen | spread << VIEW).ravel()


_LIGHT = _light_table()


def _visible(wall: jax.Array) -> jax.Array:
    """MiniGrid's occlusion. Light spreads sideways through clear cells, and then ahead."""
    whole_row, seen, light = 2**VIEW - 1, jnp.int32(0), jnp.int32(1 << _AGENT_X + VIEW)
    for y in reversed(range(VIEW)):
        light = lookup(_LIGHT, light & ~whole_row | wall >> VIEW * y & whole_row)
        seen |= (light & whole_row) << VIEW * y
    return seen
