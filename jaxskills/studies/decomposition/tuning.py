"""Choosing each method's learner settings on validation tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxskills import console, statistics
from jaxskills.options import tabulate
from jaxskills.studies.config import family_of, learner_of
from jaxskills.studies.decomposition import transfer
from jaxskills.studies.decomposition.plan import LEARNERS, Plan
from jaxskills.studies.planning import Grid, grid_points, tuning_seeds
from jaxskills.studies.seeding import key_for, over_seeds, rotated
from jaxskills.timing import Stopwatch

UNSOLVED = 4  # a run that solves nothing counts as this many budgets


def tune(plan: Plan, grids: Mapping[str, Grid] | None = None) -> dict[str, Any]:
    seeds, grids = tuning_seeds(len(plan.seeds)), grids or plan.study.GRIDS
    tried = {
        x: grid_points(base, grids[x], getattr(plan.config, x)) for x, base in LEARNERS.items()
    }
    groups = {setting: plan.study.setting(setting).tuned_as for setting in plan.targets}
    alive = {
        (group, method): list(range(len(tried[learner_of(method)][1])))
        for group in groups.values()
        for method in plan.methods
    }
    runs: dict[tuple[str, str, int], list[tuple[int, bool, int]]] = defaultdict(list)

    def work(seeds: Sequence[int]) -> list[Any]:
        rows = []
        for source in rotated(plan.sources, seeds[0]):
            found = transfer.discover(plan, source, seeds, Stopwatch())
            for setting, target in plan.targets.items():
                if target.source == source:
                    for method in rotated(plan.methods, seeds[0]):
                        rows += try_points(setting, method, seeds, found)
        return rows

    def try_points(setting: str, method: str, seeds: Sequence[int], found: list[Any]) -> Any:
        env, budget = plan.study.world(), plan.targets[setting].budget
        tasks = [plan.study.validation_task(setting, seed) for seed in seeds]
        each = zip(tasks, found, strict=True)
        tables = [tabulate(env, task, x.options[family_of(method)], plan.config.gamma) for task, x in each]
        keys = [key_for(seed, setting, "validation") for seed in seeds]
        rows = []
        for point in alive[groups[setting], method]:
            learner = tried[learner_of(method)][1][point]
            for curves, _ in transfer.learn(keys, tables, learner, budget, statistics.IN_A_ROW):
                steps, solved = statistics.steps_to_solve(curves)
                rows.append(((groups[setting], method, point), (steps[0], solved[0])))
        return rows

    def cost(group: str, method: str, point: int) -> float:
        steps, solved = np.array(runs[group, method, point]).T
        return np.log(steps * np.where(solved, 1, UNSOLVED)).mean()

    for part in np.split(np.array(seeds), [-(-len(seeds) // 4), -(-len(seeds) // 2)]):
        for where, run in over_seeds(part.tolist(), work):
            runs[where].append(run)
        for where, points in alive.items():
            alive[where] = sorted(points, key=partial(cost, *where))[: -(-len(points) // 2)]
        print("round", flush=True)
    best = defaultdict(lambda: {"methods": {}})
    for (group, method), (point, *_) in alive.items():
        grid, candidates = tried[learner_of(method)]
        steps, solved = np.array(runs[group, method, point]).T
        best[group]["methods"][method] = {
            "learner": {name: getattr(candidates[point], name) for name in grid},
            "steps_to_solve": round(float(statistics.iqm(steps))),
            "share_solved": round(float(solved.mean()), 3),
        }
    budgets = {setting: target.budget for setting, target in plan.targets.items()}
    grid_of = {learner: dict(grid) for learner, (grid, _) in tried.items()}
    return {"study": plan.name, "seeds": list(seeds), "grids": grid_of, "budgets": budgets, "settings": best}
