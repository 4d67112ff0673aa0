"""FraCOs' first experiment: options from some goals of a fixed map, tried on its other goals."""

import jax
import numpy as np
from numpy.typing import NDArray

from envs_jax import NavigationParams, layouts, navigation
from jaxskills.names import check_name
from jaxskills.studies.navigation.study import Role, Setting

# The success threshold of the paper's table 4, and the budget of each recipe.
_MAPS = {
    "four-rooms": (0.97, {"default": 10_000, "paper": 60_000}),
    "nine-rooms": (0.60, {"default": 80_000, "paper": 600_000}),
    "ramesh-maze": (0.70, {"default": 150_000, "paper": 1_500_000}),
}
SETTINGS = tuple(_MAPS)
SOURCE_TASKS = 50
TEST_TASKS = 10
MAX_STEPS = 500
TUNED = "rooms"


def setting(name: str) -> Setting:
    check_name("setting", name, _MAPS)
    return Setting(name, name, name, _walls(name)[1:-1, 1:-1].size, *_MAPS[name])


def check_counts(name: str, source_tasks: int, test_tasks: int) -> None:
    goals = len(_goals(name)[1])
    if source_tasks + test_tasks > goals:
        raise ValueError(
            f"{name} has {goals} goals for source and test tasks, too few for "
            f"{source_tasks} + {test_tasks}"
        )


def tasks(name: str, role: Role, seed: int, count: int) -> NavigationParams:
    validation, others = _goals(name)
    shuffled = np.random.RandomState(seed).permutation(
        validation if role == "validation" else others
    )
    # Source goals come from the front and test goals from the back. Validation goals may repeat.
    goals = np.resize(shuffled[::-1] if role == "test" else shuffled, (count, 2))
    return jax.vmap(navigation.task, in_axes=(None, 0))(_walls(name), goals)


def _walls(name: str) -> NDArray[np.bool_]:
    return layouts.shipped_walls(name.replace("-", "_"))


def _goals(name: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The eighth of a map's goals that every seed keeps for validation, and the rest."""
    goals = np.argwhere(navigation.goal_cells(_walls(name), domain_size=14))
    goals = np.random.RandomState(0).permutation(goals)
    return goals[: len(goals) // 8], goals[len(goals) // 8 :]
