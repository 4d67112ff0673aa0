"""Choosing each method's learner settings on validation tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxskills import console, statistics
from jaxskills.options import tabulate
from jaxskills.studies.decomposition import transfer
from jaxskills.studies.decomposition.plan import LEARNERS, Plan
from jaxskills.studies.planning import Grid, grid_points, tuning_seeds
from jaxskills.studies.seeding import key_for, over_seeds, rotated
from jaxskills.timing import Stopwatch


def tune(plan: Plan, grids: Mapping[str, Grid] | None = None) -> dict[str, Any]:
    """Try each learner's grid for every method, on seeds that no study reports.

    A seed has one task in each setting, which is too few to tune on. So a method gets one point for
    all settings: that with the lowest geometric mean of steps to solve.
    """
    seeds, grids = tuning_seeds(len(plan.seeds)), grids or plan.study.GRIDS
    tried = {
        x: grid_points(base, grids[x], getattr(plan.config, x)) for x, base in LEARNERS.items()
    }

    def work(seeds: Sequence[int]) -> list[dict[str, Any]]:
        steps: dict[str, Any] = {method: [] for method in plan.methods}  # [settings, points, seeds]
        for source in rotated(plan.sources, seeds[0]):
            found = transfer.discover(plan, source, seeds, Stopwatch())
            for setting, target in plan.targets.items():
                if target.source == source:
                    for method in rotated(plan.methods, seeds[0]):
                        steps[method].append(try_points(setting, method, seeds, found))
        return [steps]

    def try_points(setting: str, method: str, seeds: Sequence[int], found: list[Any]) -> Any:
        (learner, family), env = method.split("/"), plan.study.world()
        tasks = [plan.study.validation_task(setting, seed) for seed in seeds]
        each = zip(tasks, found, strict=True)
        tables = [tabulate(env, task, x.options[family], plan.config.gamma) for task, x in each]
        keys = [key_for(seed, setting, "validation") for seed in seeds]
        steps = []
        for point in tried[learner][1]:
            # Stopping at a level return leaves the steps to solve as they are.
            runs = transfer.learn(
                keys, tables, point, plan.targets[setting].budget, statistics.IN_A_ROW
            )
            steps.append([statistics.steps_to_solve(curves)[0][0] for curves, _ in runs])
            bars.advance(bar, len(seeds))
        return steps

    with console.progress_bars() as bars:
        points = sum(len(tried[method[:3]][1]) for method in plan.methods)
        bar = bars.add_task("Tuning", total=points * len(plan.targets) * len(seeds))
        groups = over_seeds(seeds, work)
    best = {}
    for method in plan.methods:
        grid, candidates = tried[method[:3]]
        means = np.exp(np.log(np.dstack([group[method] for group in groups])).mean(axis=(0, 2)))
        chosen = {name: getattr(candidates[means.argmin()], name) for name in grid}
        best[method] = {"learner": chosen, "steps_to_solve": round(means.min())}
    budgets = {setting: target.budget for setting, target in plan.targets.items()}
    grid_of = {learner: dict(grid) for learner, (grid, _) in tried.items()}
    return {
        "study": plan.name,
        "seeds": list(seeds),
        "grids": grid_of,
        "budgets": budgets,
        "methods": best,
    }
