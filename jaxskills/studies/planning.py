"""Settling a config: overrides, tuned values, tuning grids and the steps to evaluate at."""

import dataclasses
import importlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from jaxskills.studies.config import FIRST_TUNING_SEED, STUDIES, check_name

T = TypeVar("T")
Grid = Mapping[str, Sequence[Any]]


def study_module(name: str) -> Any:
    check_name("study", name, STUDIES)
    return importlib.import_module(f"jaxskills.studies.{name}")


def square_side(name: str, example: str = "14x14") -> int:
    """The side in a setting's name, such as `14x14`."""
    match = re.fullmatch(r"([1-9]\d*)x\1", name)
    if not match:
        raise ValueError(f"unknown setting {name!r}; give a square size such as {example}")
    return int(match[1])


def changed(settings: T, changes: Mapping[str, Any]) -> T:
    """A dataclass of settings with some of its fields replaced."""
    for name in changes:
        check_name("hyperparameter", name, vars(settings))
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]


def read_tuned(study: str, path: Path | None, pick: Callable[[Any], T]) -> T:
    """What `pick` takes from a file of tuned values: by default, the one that ships."""
    file = path or resources.files(__package__) / "tuned" / f"{study}.json"
    try:
        return pick(json.loads(file.read_bytes()))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file} lacks valid tuned values for this run: {error!r}") from error


def tuning_seeds(count: int) -> range:
    """Seeds that no study can report."""
    return range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + count)


def grid_points(base: T, grid: Grid, fixed: Mapping[str, Any]) -> tuple[Grid, list[T]]:
    """The grid with the `fixed` values in place of its own, and `base` at each of its points."""
    grid = {**grid, **{name: (value,) for name, value in fixed.items()}}
    points = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
    return grid, [changed(base, point) for point in points]


def evaluation_steps(budget: int, first: int = 50) -> NDArray[np.int32]:
    """Step counts that end in `budget` and are at most 10% apart."""
    steps = [min(first, max(budget // 2, 1))]
    while steps[-1] < budget:
        steps.append(min(steps[-1] + max(steps[-1] // 10, 1), budget))
    return np.array(steps, np.int32)
