"""Dec-Options on ComboGrid: options from four walks through a corridor, for collecting markers."""

import functools
import itertools

import numpy as np

from envs_jax import ComboParams, GridWorld, combogrid, make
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
from jaxskills.studies.planning import Grid, square_side
from jaxskills.studies.seeding import key_for

SETTINGS = ("3x3", "4x4", "5x5", "6x6")
WORLD, POOLED = "combo", True
GRIDS: dict[str, Grid] = {
    "ppo": {"learning_rate": (0.0025, 0.005, 0.01, 0.02), "entropy": (0.05, 0.1)},
    "dqn": {"learning_rate": (0.001, 0.003), "epsilon": (0.05, 0.3)},
}
MAX_SIZE = 10  # whose target task has 64,000 states
PAPER_GRIDS: dict[str, Grid] = {
    "ppo": {
        "learning_rate": (0.05, 0.01, 0.005, 0.001),
        "clip": (0.05, 0.1, 0.15, 0.2, 0.25, 0.3),
        "entropy": ENTROPIES,
    },
    "ppo/modulating-mask": {
        "learning_rate": RATES[2:],
        "clip": (0.1, 0.15, 0.2, 0.25),
        "entropy": ENTROPIES,
    },
    "dqn": {"learning_rate": RATES[:-1], "tau": TAUS},
    "dqn/option-critic": {"learning_rate": RATES[1:], "options": (2, 3, 4, 5, 6)},
    "dqn/dceo": {
        "learning_rate": RATES[1:-1],
        "options": (3, 5, 10),
        "probability": (0.2, 0.7, 0.9),
    },
}
# Tables 7, 9, 11 and 13, then 8, 10, 12 and 14.
_PAPER_PPO = {
    3: [
        (0.15, 0.1, 0.01), (0.25, 0.05, 0.01), (0.3, 0.05, 0.001), (0.2, 0.1, 0.01),
        (0.1, 0.1, 0.0005), (0.15, 0.05, 0.005), (0.15, 0.05, 0.005), (0.2, 0.05, 0.005),
    ],
    4: [
        (0.1, 0.0, 0.005), (0.3, 0.0, 0.005), (0.05, 0.2, 0.001), (0.2, 0.1, 0.005),
        (0.25, 0.15, 0.0001), (0.2, 0.05, 0.005), (0.25, 0.05, 0.01), (0.25, 0.0, 0.005),
    ],
    5: [
        (0.25, 0.1, 0.005), (0.15, 0.0, 0.005), (0.1, 0.2, 0.001), (0.25, 0.05, 0.005),
        (0.2, 0.05, 0.001), (0.2, 0.15, 0.005), (0.2, 0.05, 0.005), (0.2, 0.05, 0.005),
    ],
    6: [
        (0.1, 0.05, 0.005), (0.2, 0.05, 0.005), (0.3, 0.05, 0.001), (0.05, 0.0, 0.005),
        (0.15, 0.0, 0.005), (0.2, 0.05, 0.005), (0.2, 0.0, 0.001), (0.15, 0.05, 0.005),
    ],
}  # fmt: skip
_PAPER_DQN = {
    3: [(1.0, 0.001), (2, 0.001), (1.0, 0.001), (10, 0.2, 0.0005)],
    4: [(0.7, 0.0005), (3, 0.0005), (1.0, 0.0005), (3, 0.2, 0.0005)],
    5: [(0.7, 0.001), (4, 0.0001), (1.0, 0.001), (5, 0.7, 0.001)],
    6: [(0.7, 0.001), (2, 0.005), (0.7, 0.001), (3, 0.9, 0.0001)],
}
_PAPER_DQN_BUDGETS = {3: 110_000, 4: 240_000, 5: 270_000, 6: 600_000}
_SOURCE_FIELDS = "actors", "ticks", "epochs", "learning_rate", "entropy", "clip"
_PAPER_SOURCES = {
    3: (600_000, 4, 128, 8, 0.001, 0.1, 0.1),
    4: (1_200_000, 8, 64, 16, 0.0005, 0.15, 0.15),
    5: (1_200_000, 8, 32, 16, 0.0005, 0.25, 0.15),
    6: (1_600_000, 8, 64, 16, 0.0005, 0.15, 0.15),
}


@functools.cache
def world() -> GridWorld:
    return make("ComboGrid")[0]


def setting(name: str) -> Setting:
    size = square_side(name, example="5x5")
    if not 3 <= size <= MAX_SIZE:
        raise ValueError(f"this study's sizes run from 3x3 to {MAX_SIZE}x{MAX_SIZE}, not {name}")
    paper = None
    if size in _PAPER_SOURCES:
        source_budget, *values = _PAPER_SOURCES[size]
        paper = Paper(
            60_000 if size <= 4 else 120_000,
            _PAPER_DQN_BUDGETS[size],
            int(source_budget),
            paper_ppo((6,), 200, **dict(zip(_SOURCE_FIELDS, values, strict=True))),
            paper_ppo((16,), 200),
            paper_dqn((32, 64)),
            paper_values(_PAPER_PPO[size], _PAPER_DQN[size]),
        )
    return Setting(name, name, "all sizes", 200_000 * (size - 2), 120_000 * size, paper)


def source_tasks(source: str) -> list[ComboParams]:
    return [combogrid.source_task(square_side(source), number) for number in (1, 2, 3, 4)]


def test_task(name: str) -> ComboParams:
    return combogrid.target_task(square_side(name))


def validation_task(name: str, seed: int) -> ComboParams:
    size, paper = square_side(name), test_task(name)
    if size == 3:  # whose edges have one place each, so the markers move to the corners
        return paper.replace(goal=np.array([[1, 1], [1, 3], [3, 1], [3, 3]], np.int32))
    drawn = (combogrid.target_task(size, key_for(seed, name, str(i))) for i in itertools.count())
    return next(task for task in drawn if not np.array_equal(task.goal, paper.goal))
