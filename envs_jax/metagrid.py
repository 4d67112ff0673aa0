"""MetaGrid's generator: maps tiled from eight 7x7 blocks."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from envs_jax import grid, layouts, navigation

SIDE = 7
MAX_SIZE = (layouts.MAX_SIDE - 2) // SIDE * SIDE
DRAWS = 25
BLOCK_NAMES = (
    "bridge_NS",
    "bridge_EW",
    "stairway_LR",
    "stairway_RL",
    "breakdown_NS",
    "breakdown_EW",
    "connector_maze",
    "empty",
)
SOLID = len(BLOCK_NAMES)
BLOCKS = np.stack(  # [9, 7, 7] walls; the last is solid
    [*(layouts.shipped_walls(f"block_{name}") for name in BLOCK_NAMES), np.ones((SIDE, SIDE), bool)]
)
_FIRST = np.array([BLOCK_NAMES.index(n) for n in ("stairway_RL", "connector_maze", "empty")])
# [neighbour, block]: whether floor meets floor across their shared edge.
_JOINS_LEFT = (~BLOCKS[:, None, :, -1] & ~BLOCKS[None, :, :, 0]).any(-1)
_JOINS_ABOVE = (~BLOCKS[:, None, -1, :] & ~BLOCKS[None, :, 0, :]).any(-1)


def check_size(size: int) -> None:
    """Refuse a side that blocks cannot tile."""
    if size < SIDE or size % SIDE:
        raise ValueError(f"a MetaGrid's size must be a positive multiple of {SIDE}, not {size}")
    if size > MAX_SIZE:
        raise ValueError(f"a MetaGrid's size is limited to {MAX_SIZE}, not {size}")


def sample_blocks(key: jax.Array, size: int) -> jax.Array:
    """The index into `BLOCKS` at each position, [size / 7, size / 7]."""
    check_size(size)
    n = size // SIDE
    chance = jax.random.uniform(key, (n * n, DRAWS))

    def place(row: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # `row` holds each column's lowest block so far.
        position, chance = inputs
        col = position % n
        left = jnp.where(col > 0, row[col - 1], SOLID)
        draws = (chance * SOLID).astype(jnp.int32)
        kept = jnp.asarray(_JOINS_LEFT)[left, draws] | jnp.asarray(_JOINS_ABOVE)[row[col], draws]
        block = jnp.where(kept.any(), draws[kept.argmax()], SOLID)
        first = jnp.asarray(_FIRST, jnp.int32)[(chance[0] * len(_FIRST)).astype(jnp.int32)]
        block = jnp.where(position == 0, first, block)
        return row.at[col].set(block), block

    _, blocks = lax.scan(place, jnp.full(n, SOLID, jnp.int32), (jnp.arange(n * n), chance))
    return blocks.reshape(n, n)


def tile(blocks: jax.Array) -> jax.Array:
    """The walls of a layout of blocks, with the outer wall."""
    size = len(blocks) * SIDE
    inside = jnp.asarray(BLOCKS)[blocks].transpose(0, 2, 1, 3).reshape(size, size)
    return jnp.pad(inside, 1, constant_values=True)


@partial(jax.jit, static_argnames="size")
def generate(key: jax.Array, size: int = 14, max_steps: int = 500) -> navigation.NavigationParams:
    """A random task whose inside is `size` cells a side. Map over keys for a batch."""
    layout_key, goal_key = jax.random.split(key)
    walls = tile(sample_blocks(layout_key, size))
    goal = grid.draw_cell(goal_key, navigation.goal_cells(walls, size))
    return navigation.task(walls, goal, domain_size=size, max_steps=max_steps)
