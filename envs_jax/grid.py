"""What the grid worlds have in common."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from envs_jax import rendering

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]], np.int32)  # up, down, left, right


@struct.dataclass
class GridState(environment.EnvState):
    position: jax.Array  # [2] (row, col)


@struct.dataclass
class GridParams(environment.EnvParams):
    """One task. Tasks whose arrays have the same shapes share a compiled program."""

    walls: jax.Array = struct.field(kw_only=True)  # [rows, cols] bool, with the outer wall
    start: jax.Array = struct.field(kw_only=True)  # [2] (row, col)
    goal: jax.Array = struct.field(kw_only=True)  # [2], or [goals, 2] in ComboGrid


def as_arrays(**fields: Any) -> dict[str, jax.Array]:
    """Fields in the types that JAX would give them, so that equal tasks compile once."""
    arrays = {name: jnp.asarray(value) for name, value in fields.items()}
    kinds = {"b": bool, "i": jnp.int32, "u": jnp.int32, "f": jnp.float32}
    return {name: jnp.asarray(x, kinds[x.dtype.kind]) for name, x in arrays.items()}


def lookup(table: Any, *index: Any) -> jax.Array:
    """`table[index]`, without the cost of allowing negative indices."""
    return jnp.asarray(table).at[index].get(mode="clip", wrap_negative_indices=False)


def same_cell(a: Any, b: Any) -> jax.Array:
    """Whether cells, [..., 2], are equal. `all` would be a pass of its own over a batch."""
    return (a[..., 0] == b[..., 0]) & (a[..., 1] == b[..., 1])


def walk(position: jax.Array, move: jax.Array, walls: jax.Array) -> jax.Array:
    """The position after a move, which a wall cancels."""
    ahead = position + move
    return jnp.where(lookup(walls, *ahead), position, ahead)


def draw_cell(key: jax.Array, allowed: Any) -> jax.Array:
    """A uniform draw among the `allowed` cells of a map, as (row, col)."""
    score = jnp.where(allowed, jax.random.uniform(key, allowed.shape), -1)
    return jnp.stack(jnp.divmod(score.argmax(), allowed.shape[1]))


class GridWorld(environment.Environment[Any, Any]):
    """A deterministic world that numbers its states.

    A state is a cell inside the outer wall, counted row by row, and a *mode*: whatever else the
    world keeps, such as a direction. Its number is `cell * num_modes + mode`.
    """

    deterministic = True

    def __init__(self, params: GridParams, name: str | None = None) -> None:
        self._params = params
        self._name = name or type(self).__name__

    def num_modes(self, params: Any) -> int:
        return 1

    def mode(self, state: Any) -> Any:
        return 0

    def start_mode(self, params: Any) -> Any:
        return 0

    def make_state(self, position: jax.Array, mode: Any, params: Any) -> Any:
        """The state at the start of an episode's clock."""
        return GridState(**as_arrays(time=0, position=position))

    @property
    def default_params(self) -> Any:
        return self._params

    @property
    def name(self) -> str:
        return self._name

    def num_states(self, params: Any) -> int:
        rows, cols = params.walls.shape[-2:]
        return (rows - 2) * (cols - 2) * self.num_modes(params)

    def state_index(self, state: Any, params: Any) -> jax.Array:
        cell = (state.position[0] - 1) * (params.walls.shape[-1] - 2) + state.position[1] - 1
        return cell * self.num_modes(params) + self.mode(state)

    def state_at(self, index: jax.Array, params: Any) -> Any:
        return self.make_state(
            self.position_at(index, params), index % self.num_modes(params), params
        )

    def position_at(self, index: Any, params: Any) -> Any:
        """The (row, col) of numbered states, [..., 2], in NumPy if `index` is."""
        cell = divmod(index // self.num_modes(params), params.walls.shape[-1] - 2)
        return (np if isinstance(index, np.ndarray) else jnp).stack(cell, axis=-1) + 1

    def occupiable(self, params: Any) -> jax.Array:
        """Which numbered states are not inside a wall, [states]."""
        return jnp.repeat(~jnp.asarray(params.walls)[1:-1, 1:-1].ravel(), self.num_modes(params))

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, Any]:
        state = self.make_state(params.start, self.start_mode(params), params)
        return self.get_obs(state, params), state

    def is_terminated(self, state: Any, params: Any) -> jax.Array:
        return same_cell(state.position, params.goal)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: Any) -> spaces.Box:
        obs, _ = jax.eval_shape(self.reset_env, jax.random.key(0), params)
        return spaces.Box(0, 1, obs.shape, jnp.float32)

    def state_space(self, params: Any) -> spaces.Dict:
        position = spaces.Box(0, jnp.array(params.walls.shape) - 1, (2,), jnp.int32)
        time = spaces.Discrete(params.max_steps_in_episode + 1)
        return spaces.Dict({"time": time, "position": position})

    def pixels(self, state: Any, params: Any) -> jax.Array:
        """The state as an image with one pixel a cell, [rows, cols, 3] uint8. Jittable."""
        return rendering.pixels(params.walls, goal=params.goal, agent=state.position)

    def render(
        self, state: Any, params: Any, ax: "Axes | None" = None
    ) -> "tuple[FigureBase, Axes]":
        """Draw the state with Matplotlib, as gymnax's own environments do."""
        return rendering.draw(self.pixels(state, params), ax)
