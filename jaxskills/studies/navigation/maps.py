"""The FraCOs study on a user's own maps."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import envs_jax
from envs_jax import NavigationParams
from jaxskills.hyperparameters import MAX_STEPS
from jaxskills.names import check_name
from jaxskills.studies import own_maps
from jaxskills.studies.config import MAX_EPISODE, MapsConfig
from jaxskills.studies.navigation.study import Role, Setting
from jaxskills.studies.own_maps import SOURCE


class Maps:
    """A map's first task has the goal that is drawn on it, and its others have random goals.

    Where a source map is also a target, no goal is in both roles.
    """

    TEST_TASKS = 1
    TUNED = "metagrid"

    def __init__(self, config: MapsConfig) -> None:
        if not config.source or not config.target:
            raise ValueError("give the maps to learn on with --source, and new ones with --target")
        self.sources, targets = (
            [jax.device_get(envs_jax.read_map(path)[1]) for path in paths]
            for paths in (config.source, config.target)
        )
        self.targets = dict(zip(own_maps.setting_names(config.target), targets, strict=True))
        self.test_tasks = config.test_tasks or self.TEST_TASKS
        self.SETTINGS, self.SOURCE_TASKS = tuple(self.targets), max(100, len(self.sources))
        floor = max(int((~task.walls).sum()) for task in (*self.sources, *targets))
        self.MAX_STEPS = min(max(500, floor), MAX_EPISODE)
        for path, task in zip(config.source, self.sources, strict=True):
            if len(self._goals(task, "source", 0)) == 0:
                raise ValueError(f"{path} is also a target, and has no goal left for source tasks")
        shared = [x for x in targets if any(_same_layout(x, source) for source in self.sources)]
        self.digest = own_maps.digest([self.sources, shared, self.test_tasks if shared else 0])

    def setting(self, name: str) -> Setting:
        check_name("setting", name, [*self.targets, SOURCE])
        tasks = own_maps.padded(self.sources) if name == SOURCE else [self.targets[name]]
        floor = max(int(own_maps.reachable(task).sum()) for task in tasks)
        # Steps to solve grow with about the square of the floor.
        budget = max(int(round(0.6 * floor**2, -3)), 5000)
        budgets = {"default": min(budget, MAX_STEPS), "paper": min(8 * budget, MAX_STEPS)}
        states = tasks[0].walls[1:-1, 1:-1].size
        return Setting(name, SOURCE, "14x14" if floor <= 200 else "21x21", states, None, budgets)

    def check_counts(self, name: str, source_tasks: int, test_tasks: int) -> None:
        check_name("setting", name, self.targets)
        if source_tasks < len(self.sources):
            raise ValueError(
                f"{source_tasks} source tasks would leave out some of the {len(self.sources)} maps"
            )
        if (goals := len(self._goals(self.targets[name], "test", 0))) < test_tasks:
            raise ValueError(f"{name} has {goals} goals for test tasks, too few for {test_tasks}")

    def tasks(self, name: str, role: Role, seed: int, count: int) -> NavigationParams:
        maps = self.sources if role == "source" else [self.targets[name]]
        goals = [self._goals(task, role, seed) for task in maps[:count]]
        maps, drawn = own_maps.padded(maps), []
        for number in range(count):
            turn, which = divmod(number, len(maps))
            drawn.append(maps[which].replace(goal=goals[which][turn % len(goals[which])]))
        batch: NavigationParams = jax.tree.map(lambda *x: np.stack(x), *drawn)
        return batch

    def _goals(self, task: Any, role: Role, seed: int) -> NDArray[np.int32]:
        tested = [x.goal for x in self.targets.values() if _same_layout(x, task)]
        cells = own_maps.reachable(task)
        for goal in tested:
            cells[tuple(goal)] = False
        free = np.random.RandomState(0).permutation(np.argwhere(cells).astype(np.int32))
        # Only a target map keeps goals for validation and for more test tasks.
        validation, rest = np.split(free, [-(-len(free) // 8) if tested else 0])
        test, source = np.split(
            np.random.RandomState(seed).permutation(rest), [self.test_tasks - 1 if tested else 0]
        )
        if role == "validation":
            if len(validation) == 0:
                raise ValueError("a target map has no goal left for validation tasks")
            return np.random.RandomState(seed).permutation(validation)
        if role == "test":
            return np.vstack([task.goal, test])
        return source[np.argsort((source != task.goal).any(axis=1), kind="stable")]


def _same_layout(one: Any, other: Any) -> bool:
    return np.array_equal(one.walls, other.walls)
