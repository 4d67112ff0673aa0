"""The Dec-Options studies on a user's own maps."""

from typing import Any

import jax
import numpy as np

import envs_jax
from envs_jax import GridWorld, minigrid
from jaxskills.names import check_name
from jaxskills.studies import own_maps
from jaxskills.studies.config import DecompositionConfig
from jaxskills.studies.decomposition.study import Setting, Study


class Maps:
    """`study` with each source map as a source task, and each target map as a setting."""

    POOLED = False

    def __init__(self, study: Study, config: DecompositionConfig) -> None:
        if not config.source or not config.target:
            raise ValueError("give both --source and --target maps, or neither")
        self.study, self.GRIDS, self.PAPER_GRIDS, self.WORLD = (
            study,
            study.GRIDS,
            study.PAPER_GRIDS,
            study.WORLD,
        )
        rules = minigrid.SOURCE_RULES if study.WORLD == "minigrid" else {}
        tasks = [envs_jax.read_map(path, study.WORLD, **rules)[1] for path in config.source]
        tasks += [envs_jax.read_map(path, study.WORLD)[1] for path in config.target]
        # ComboGrid's observation has an entry for each cell, so all its maps need one size.
        tasks = jax.device_get(own_maps.padded(tasks))
        self.sources, targets = tasks[: len(config.source)], tasks[len(config.source) :]
        self.targets = dict(zip(own_maps.setting_names(config.target), targets, strict=True))
        self.SETTINGS, self.digest = tuple(self.targets), own_maps.digest(self.sources)
        for path, task in zip(config.target, targets, strict=True):
            if any(_same_task(task, source) for source in self.sources):
                raise ValueError(f"{path} is also a source task, so nothing in it would be new")

    def world(self) -> GridWorld:
        return self.study.world()

    def setting(self, name: str) -> Setting:
        """With the budgets and tuned values of the study's hardest setting."""
        check_name("setting", name, self.targets)
        hardest = self.study.setting(self.study.SETTINGS[-1])
        return hardest._replace(name=name, source=own_maps.SOURCE)

    def source_tasks(self, source: str) -> list[Any]:
        return self.sources

    def test_task(self, name: str) -> Any:
        return self.targets[name]

    def validation_task(self, name: str, seed: int) -> Any:
        """The same map, with its goals moved."""
        task = self.targets[name]
        cells = own_maps.reachable(task)
        cells[*task.goal.reshape(-1, 2).T] = False
        if cells.sum() < task.goal.size // 2:
            raise ValueError(f"{name} has too little floor for a validation task's goals")
        goals = np.random.RandomState(seed).permutation(np.argwhere(cells))[: task.goal.size // 2]
        return task.replace(goal=goals.reshape(task.goal.shape).astype(np.int32))


def _same_task(one: Any, other: Any) -> bool:
    return all(
        np.array_equal(getattr(one, x), getattr(other, x)) for x in ("walls", "start", "goal")
    )
