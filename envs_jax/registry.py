"""Making a world from its name or from a map in text."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from envs_jax import layouts, metagrid, navigation
from envs_jax.navigation import Navigation, NavigationParams


def make(name: str, **settings: Any) -> tuple[Navigation, NavigationParams]:
    """A gymnax environment and the params of one task.

    Every world takes `seed`, which draws the task, and `max_steps`. `MetaGrid` also takes
    `size`; the fixed maps take `goal` as (row, col) and `domain_size`.
    """
    params = _build(_WORLDS, name, settings)
    return Navigation(params, name), params


def from_text(
    text: str, world: str = "navigation", **settings: Any
) -> tuple[Navigation, NavigationParams]:
    """The world drawn in `text`, outer wall included: `#` wall, `.` floor, `S` start, `G` goal.

    The settings are `domain_size` and `max_steps`.
    """
    params = _build({name: partial(read, text) for name, read in _READERS.items()}, world, settings)
    return Navigation(params), params


def _build(
    builders: Mapping[str, Callable[..., NavigationParams]], name: str, settings: dict[str, Any]
) -> NavigationParams:
    if name not in builders:
        raise ValueError(f"unknown world {name!r}; choose from {', '.join(builders)}")
    known = inspect.signature(builders[name]).parameters
    for setting, value in settings.items():
        if setting not in known:
            raise ValueError(f"{name} has no setting {setting!r}; it has {', '.join(known)}")
        if setting in ("max_steps", "domain_size") and not value > 0:
            raise ValueError(f"{setting} must be positive, not {value}")
    return builders[name](**settings)


def _fixed_map(
    file: str,
    seed: int = 0,
    goal: tuple[int, int] | None = None,
    domain_size: float = 14,
    max_steps: int = 500,
) -> NavigationParams:
    walls = layouts.shipped_walls(file)
    if goal is None:
        goals = np.argwhere(navigation.goal_cells(walls, domain_size))
        if len(goals) == 0:
            raise ValueError(f"domain_size {domain_size} leaves no cell far enough for a goal")
        goal = np.random.default_rng(seed).choice(goals)
    elif list(goal) not in np.argwhere(~walls).tolist() or tuple(goal) == navigation.START:
        raise ValueError(f"the goal {tuple(goal)} must be a floor cell other than the start")
    return navigation.task(walls, goal, domain_size=domain_size, max_steps=max_steps)


def _metagrid(size: int = 14, seed: int = 0, max_steps: int = 500) -> NavigationParams:
    metagrid.check_size(size)
    params: NavigationParams = metagrid.generate(jax.random.key(seed), size, max_steps)
    return params


def _read_navigation(text: str, domain_size: float = 14, max_steps: int = 500) -> NavigationParams:
    cells = layouts.parse(text, "#.SG")
    start, goal = layouts.locate(cells, "S", "start"), layouts.locate(cells, "G", "goal")
    walls = cells == "#"
    layouts.check_enclosed(walls)
    if np.isinf(layouts.shortest_path(walls, start, goal)):
        raise ValueError(
            f"the goal at {tuple(goal.tolist())} is unreachable from the start at "
            f"{tuple(start.tolist())}"
        )
    return navigation.task(walls, goal, start, domain_size, max_steps)


_WORLDS: dict[str, Callable[..., NavigationParams]] = {
    "FourRooms": partial(_fixed_map, "four_rooms"),
    "NineRooms": partial(_fixed_map, "nine_rooms"),
    "RameshMaze": partial(_fixed_map, "ramesh_maze"),
    "MetaGrid": _metagrid,
}
_READERS = {"navigation": _read_navigation}
