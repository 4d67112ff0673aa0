"""Dec-Options on MiniGrid: options from three SimpleCrossing tasks, for crossing Four Rooms."""

import functools

import jax
import numpy as np

from envs_jax import GridWorld, MiniGridParams, layouts, make, minigrid
from jaxskills.names import check_name
from jaxskills.studies.decomposition.study import (
    ENTROPIES,
    RATES,
    TAUS,
    Paper,
    Setting,
    paper_dqn,
    paper_ppo,
    paper_values,
)
from jaxskills.studies.planning import Grid
from jaxskills.studies.seeding import key_for

_BUDGETS = {"four-rooms-1": 100_000, "four-rooms-2": 400_000, "four-rooms-3": 1_000_000}
SETTINGS = tuple(_BUDGETS)
WORLD, POOLED = "minigrid", False
GRIDS: dict[str, Grid] = {
    "ppo": {"ticks": (32, 128), "learning_rate": (0.002, 0.005), "entropy": (0.01, 0.05)},
    "dqn": {"learning_rate": (0.001, 0.003), "epsilon": (0.05, 0.3)},
}
PAPER_GRIDS: dict[str, Grid] = {
    "ppo": {"learning_rate": RATES[2:], "clip": (0.1, 0.15, 0.2, 0.25, 0.3), "entropy": ENTROPIES},
    "dqn": {"learning_rate": RATES[1:-1], "tau": TAUS},
    "dqn/option-critic": {"learning_rate": RATES[1:], "options": (2, 3, 4, 5, 6)},
    "dqn/dceo": {"learning_rate": RATES[1:], "options": (3, 5, 10), "probability": (0.2, 0.7, 0.9)},
}
# Tables 1, 3 and 5, then 2, 4 and 6.
_PAPER_PPO = [
    [
        (0.15, 0.05, 0.0005), (0.2, 0.2, 0.0005), (0.15, 0.15, 0.0001), (0.1, 0.0, 0.0001),
        (0.15, 0.1, 0.001), (0.15, 0.05, 0.0005), (0.3, 0.15, 0.0005), (0.25, 0.1, 0.0005),
    ],
    [
        (0.1, 0.2, 0.0005), (0.15, 0.0, 0.0005), (0.1, 0.05, 5e-05), (0.25, 0.0, 0.005),
        (0.2, 0.0, 0.01), (0.1, 0.0, 0.0001), (0.25, 0.05, 0.0005), (0.2, 0.1, 0.001),
    ],
    [
        (0.2, 0.0, 5e-05), (0.1, 0.0, 0.001), (0.1, 0.05, 0.0001), (0.15, 0.0, 0.001),
        (0.1, 0.0, 0.005), (0.25, 0.05, 0.0005), (0.15, 0.05, 0.001), (0.2, 0.1, 0.001),
    ],
]  # fmt: skip
_PAPER_DQN = [
    [(0.7, 0.0001), (2, 0.0001), (0.7, 0.0005), (5, 0.9, 0.0005)],
    [(1.0, 0.0005), (2, 0.0001), (1.0, 0.001), (10, 0.9, 0.001)],
    [(0.7, 0.001), (3, 0.0001), (0.1, 0.0005), (10, 0.9, 0.0001)],
]
_PAPER_SOURCE = paper_ppo(
    (6,), 200, actors=6, epochs=16, learning_rate=1e-4, entropy=0.01, clip=0.1
)


@functools.cache
def world() -> GridWorld:
    return make("SimpleCrossing")[0]


def setting(name: str) -> Setting:
    check_name("setting", name, SETTINGS)
    values = paper_values(_PAPER_PPO[SETTINGS.index(name)], _PAPER_DQN[SETTINGS.index(name)])
    learners = _PAPER_SOURCE, paper_ppo((50,) * 3, 256), paper_dqn((200,) * 3)
    paper = Paper(120_000, 750_000, 600_000, *learners, values)
    return Setting(name, "simple-crossing", name, _BUDGETS[name], 600_000, paper)


def source_tasks(source: str) -> list[MiniGridParams]:
    return [make("SimpleCrossing", task=number)[1] for number in (1, 2, 3)]


def test_task(name: str) -> MiniGridParams:
    return make("MiniGridFourRooms", task=SETTINGS.index(name) + 1)[1]


def validation_task(name: str, seed: int) -> MiniGridParams:
    """A generated layout whose start and goal are in the paper's rooms, and about as far apart."""
    keys = jax.random.split(key_for(seed, name), 4096)
    paper, drawn = jax.device_get((test_task(name), jax.vmap(minigrid.generate_four_rooms)(keys)))
    distance, papers = (layouts.shortest_path(x.walls, x.start, x.goal) for x in (drawn, paper))
    rooms = ((drawn.start > 9) == (paper.start > 9)) & ((drawn.goal > 9) == (paper.goal > 9))
    differs = (drawn.walls != paper.walls).any(axis=(1, 2))
    row = np.flatnonzero(rooms.all(axis=1) & differs & (abs(distance - papers) <= 2))[0]
    return jax.tree.map(lambda x: x[row], drawn)
