"""ComboGrid (Alikhasi and Lelis 2024): a move takes the right four actions in a row."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from envs_jax import layouts, rendering
from envs_jax.grid import MOVES, GridParams, GridState, GridWorld, as_arrays, walk

COMBOS = ((0, 0, 1, 1), (0, 2, 2, 1), (1, 0, 2, 2), (1, 2, 1, 0))  # up, down, left, right
MAX_MARKERS = 8
MARKER_REWARD = 10.0

# A buffer is one of the 40 sequences of up to three actions, so its rules are small tables.
BUFFERS = [held for n in range(4) for held in itertools.product(range(3), repeat=n)]
_GROWN = [[(*held, action) for action in range(3)] for held in BUFFERS]
_NEXT = np.array([[BUFFERS.index(x) if len(x) < 4 else 0 for x in row] for row in _GROWN], np.int32)
_MOVE = np.array(
    [[MOVES[COMBOS.index(x)] if x in COMBOS else (0, 0) for x in row] for row in _GROWN], np.int32
)
_BITS = np.array([[held[i // 3 : i // 3 + 1] == (i % 3,) for i in range(9)] for held in BUFFERS])


@struct.dataclass
class ComboState(GridState):
    buffer: jax.Array  # [] an index into BUFFERS
    collected: jax.Array  # [goals] bool


@struct.dataclass
class ComboParams(GridParams):
    # Markers are seen and pay 10 each. Otherwise the goal is unseen, and steps short of it pay -1.
    markers: jax.Array = struct.field(kw_only=True)  # [] bool


def task(walls: Any, start: Any, goals: Any, markers: bool, max_steps: int | None) -> ComboParams:
    """The params of one task. The time limit defaults to the paper's, by area."""
    cells = (walls.shape[0] - 2) * (walls.shape[1] - 2)
    limit = max_steps or (16 if markers else 80) * cells
    fields = as_arrays(walls=walls, start=start, goal=goals, markers=markers)
    return ComboParams(**fields, **as_arrays(max_steps_in_episode=limit))


def check_size(size: int) -> None:
    if not 3 <= size <= layouts.MAX_SIDE - 2:
        raise ValueError(f"a ComboGrid's size must be from 3 to {layouts.MAX_SIDE - 2}, not {size}")


def source_task(size: int, number: int, max_steps: int | None = None) -> ComboParams:
    """Task 1 to 4: from a corner, through the central corridor, to the corner above or below."""
    walls = np.ones((size + 2, size + 2), bool)
    walls[[1, size], 1:-1] = False
    walls[1:-1, [(size + 1) // 2, size // 2 + 1]] = False
    row, col = [(size, 1), (size, size), (1, 1), (1, size)][number - 1]
    return task(walls, (row, col), [(size + 1 - row, col)], False, max_steps)


def target_task(
    size: int, key: jax.Array | None = None, max_steps: int | None = None
) -> ComboParams:
    """From the centre to a marker on each edge: the paper's or, with a key, any but a corner."""
    a, b = size // 2 + 1, (size + 1) // 2
    top, left, right, bottom = (
        (a, a, a, b) if key is None else jax.random.randint(key, (4,), 2, size)
    )
    markers = [(1, top), (left, 1), (right, size), (size, bottom)]
    walls = np.pad(np.zeros((size, size), bool), 1, constant_values=True)
    return task(walls, (a, a), markers, True, max_steps)


class ComboGrid(GridWorld):
    """Three actions fill a buffer, which is judged and emptied at every fourth."""

    num_actions = 3

    def num_modes(self, params: ComboParams) -> int:
        return len(BUFFERS) * 2 ** params.goal.shape[-2]

    def mode(self, state: ComboState) -> jax.Array:
        bits = (state.collected << jnp.arange(len(state.collected))).sum()
        return bits * len(BUFFERS) + state.buffer

    def make_state(self, position: jax.Array, mode: Any, params: ComboParams) -> ComboState:
        bits, buffer = divmod(mode, len(BUFFERS))
        collected = (bits >> jnp.arange(params.goal.shape[-2])) % 2 == 1
        return ComboState(
            **as_arrays(time=0, position=position, buffer=buffer, collected=collected)
        )

    def step_env(
        self, key: jax.Array, state: ComboState, action: Any, params: ComboParams
    ) -> tuple[jax.Array, ComboState, jax.Array, jax.Array, dict[str, Any]]:
        position = walk(state.position, jnp.asarray(_MOVE)[state.buffer, action], params.walls)
        found = (position == params.goal).all(axis=1) & ~state.collected
        buffer = jnp.asarray(_NEXT)[state.buffer, action]
        state = ComboState(state.time + 1, position, buffer, state.collected | found)
        reward = jnp.where(params.markers, MARKER_REWARD * found.any(), found.any() - 1.0)
        terminated = self.is_terminated(state, params)
        return self.get_obs(state, params), state, jnp.float32(reward), terminated, {}

    def is_terminated(self, state: ComboState, params: ComboParams) -> jax.Array:
        return state.collected.all()

    def get_obs(self, state: ComboState, params: ComboParams, key: Any = None) -> jax.Array:
        """The buffer, the position and the markers left, all one-hot. Walls are unseen."""
        cells = np.indices(params.walls.shape)[:, 1:-1, 1:-1].reshape(2, -1).T
        here = (cells == state.position).all(axis=-1)
        left = (cells[:, None] == params.goal).all(axis=-1) & ~state.collected & params.markers
        parts = jnp.asarray(_BITS)[state.buffer], here, left.any(axis=-1)
        return jnp.concatenate(parts, dtype=jnp.float32)

    def pixels(self, state: ComboState, params: ComboParams) -> jax.Array:
        left = jnp.where(state.collected[:, None], len(params.walls), params.goal)  # off the map
        return rendering.pixels(params.walls, goal=left, agent=state.position)
