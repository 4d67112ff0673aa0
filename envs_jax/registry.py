"""Making a world from its name or from a map in text."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from envs_jax import combogrid, layouts, metagrid, minigrid, navigation
from envs_jax.combogrid import ComboGrid, ComboParams
from envs_jax.grid import GridWorld
from envs_jax.minigrid import MiniGrid, MiniGridParams
from envs_jax.navigation import Navigation, NavigationParams

_MAX_MAP_BYTES = 10**6
_Builders = Mapping[str, tuple[type[GridWorld], Callable[..., Any]]]


def make(name: str, **settings: Any) -> tuple[GridWorld, Any]:
    """A gymnax environment and the params of one task. docs/worlds.md lists the settings."""
    world, params = _build(WORLDS, name, settings)
    return world(params, name), params


def from_text(text: str, world: str = "navigation", **settings: Any) -> tuple[GridWorld, Any]:
    """The world drawn in `text`, outer wall included: `#` wall, `.` floor, `S` start, `G` goal.

    A `"combo"` map may have markers, `M`, in place of `G`. A `"minigrid"` map has `>`, `v`, `<` or
    `^` in place of `S`.
    """
    readers = {name: (cls, partial(read, text)) for name, (cls, read) in _READERS.items()}
    cls, params = _build(readers, world, settings)
    return cls(params), params


def read_map(
    path: str | os.PathLike[str], world: str = "navigation", **settings: Any
) -> tuple[GridWorld, Any]:
    """`from_text` for a UTF-8 file, whose name any error then gives."""
    try:
        if Path(path).stat().st_size > _MAX_MAP_BYTES:
            raise ValueError(f"it is too large for a map of {layouts.MAX_SIDE} cells a side")
        return from_text(Path(path).read_text(encoding="utf-8"), world, **settings)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _build(builders: _Builders, name: str, settings: dict[str, Any]) -> tuple[type[GridWorld], Any]:
    if name not in builders:
        raise ValueError(f"unknown world {name!r}; choose from {', '.join(builders)}")
    world, build = builders[name]
    known = inspect.signature(build).parameters
    for setting, value in settings.items():
        if setting not in known:
            raise ValueError(f"{name} has no setting {setting!r}; it has {', '.join(known)}")
        if setting in ("max_steps", "domain_size") and value is not None and not value > 0:
            raise ValueError(f"{setting} must be positive, not {value}")
    return world, build(**settings)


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


def _combogrid(
    size: int = 5, task: int | str = "target", seed: int | None = None, max_steps: int | None = None
) -> ComboParams:
    combogrid.check_size(size)
    if task not in ("target", 1, 2, 3, 4):
        raise ValueError(f"a ComboGrid's task is 'target', or a source from 1 to 4, not {task!r}")
    if task == "target":
        key = None if seed is None else jax.random.key(seed)
        return combogrid.target_task(size, key, max_steps)
    if seed is not None:
        raise ValueError("ComboGrid's source tasks are fixed; only the target takes a seed")
    return combogrid.source_task(size, int(task), max_steps)


def _minigrid(
    file: str,
    generate: Callable[[jax.Array], MiniGridParams],
    task: int | None = None,
    seed: int | None = None,
    *,
    step_reward: float,
    max_steps: int,
) -> MiniGridParams:
    if seed is None and task in (None, 1, 2, 3):
        return _read_minigrid(layouts.shipped(f"{file}_{task or 1}"), step_reward, max_steps)
    if seed is None or task is not None:
        raise ValueError("give a task of the paper, from 1 to 3, or else a seed")
    drawn = generate(jax.random.key(seed))
    layout = drawn.walls, drawn.start, drawn.start_direction, drawn.goal
    return minigrid.task(*layout, step_reward, max_steps)


def _read_navigation(text: str, domain_size: float = 14, max_steps: int = 500) -> NavigationParams:
    cells = layouts.parse(text, "#.SG")
    start, goal = layouts.locate(cells, "S", "start"), layouts.locate(cells, "G", "goal")
    walls = layouts.checked_walls(cells, start, goal)
    return navigation.task(walls, goal, start, domain_size, max_steps)


def _read_combo(text: str, max_steps: int | None = None) -> ComboParams:
    cells = layouts.parse(text, "#.SGM")
    start, markers = layouts.locate(cells, "S", "start"), np.argwhere(cells == "M")
    if len(markers) and (cells == "G").any():
        raise ValueError("the map has both a goal and markers; use G or M")
    if len(markers) > combogrid.MAX_MARKERS:
        raise ValueError(
            f"the map has {len(markers)} markers; the limit is {combogrid.MAX_MARKERS}"
        )
    goals = markers if len(markers) else layouts.locate(cells, "G", "goal")[None]
    walls = layouts.checked_walls(cells, start, goals)
    return combogrid.task(walls, start, goals, len(markers) > 0, max_steps)


def _read_minigrid(text: str, step_reward: float = 0, max_steps: int = 361) -> MiniGridParams:
    cells = layouts.parse(text, "#.G" + minigrid.ARROWS)
    start = layouts.locate(cells, minigrid.ARROWS, "start")
    goal = layouts.locate(cells, "G", "goal")
    direction = minigrid.ARROWS.index(cells[tuple(start)])
    walls = layouts.checked_walls(cells, start, goal)
    return minigrid.task(walls, start, direction, goal, step_reward, max_steps)


_CROSSING = partial(_minigrid, "simple_crossing", minigrid.generate_crossing)
_FOUR_ROOMS = partial(_minigrid, "minigrid_four_rooms", minigrid.generate_four_rooms)
WORLDS: _Builders = {
    "FourRooms": (Navigation, partial(_fixed_map, "four_rooms")),
    "NineRooms": (Navigation, partial(_fixed_map, "nine_rooms")),
    "RameshMaze": (Navigation, partial(_fixed_map, "ramesh_maze")),
    "MetaGrid": (Navigation, _metagrid),
    "ComboGrid": (ComboGrid, _combogrid),
    "SimpleCrossing": (MiniGrid, partial(_CROSSING, **minigrid.SOURCE_RULES)),
    "MiniGridFourRooms": (MiniGrid, partial(_FOUR_ROOMS, **minigrid.TARGET_RULES)),
}
_READERS: _Builders = {
    "navigation": (Navigation, _read_navigation),
    "combo": (ComboGrid, _read_combo),
    "minigrid": (MiniGrid, _read_minigrid),
}
