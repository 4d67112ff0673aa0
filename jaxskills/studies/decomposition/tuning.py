"""Choosing each method's learner settings on validation tasks."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from jaxskills import statistics
from jaxskills.agents.training import check_budget
from jaxskills.names import family_of, learner_of
from jaxskills.studies import sweeping
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.decomposition import transfer
from jaxskills.studies.decomposition.plan import Plan, flags_for
from jaxskills.studies.planning import Grid
from jaxskills.studies.seeding import key_for, rotated
from jaxskills.studies.sweeping import Entry, Points, Runs
from jaxskills.timing import Stopwatch

HALVING = True  # for the values that ship
UNSOLVED = 4  # a run that does not solve its task counts as this many budgets


def points(plan: Plan, grid: Grid | None = None, preset: str = "default") -> Points:
    """The learners to try for each pool of settings and method: `grid`'s, or else the preset's."""
    presets = plan.study.PAPER_GRIDS if preset == "paper" else plan.study.GRIDS
    sweeping.check_grid(
        grid or {}, [x for target in plan.targets.values() for x in target.learners.values()]
    )
    tried = {}
    for setting, target in plan.targets.items():
        for method in plan.methods:
            its_grid = grid or presets.get(method, presets[learner_of(method)])
            fixed = () if grid else flags_for(plan.config, method)
            learners = tried[_pool(plan, setting), method] = sweeping.grid_points(
                target.learners[method], its_grid, fixed
            )
            for learner in learners:
                check_budget(target.budget_of(method), learner)
    return tried


def tune(
    plan: Plan, tried: Points, halving: bool = False, store: Store | None = None
) -> dict[str, Any]:
    """The best point has the lowest geometric mean of steps to solve."""
    seeds = sweeping.tuning_seeds(len(plan.seeds))

    store = store or Store()

    def attempt(seeds: Sequence[int], alive: Points) -> Iterator[tuple[Entry, Any, Runs]]:
        @cache
        def found(source: str) -> dict[int, transfer.Discovery]:
            each = transfer.discover(plan, source, seeds, Stopwatch(), store)
            return dict(zip(seeds, each, strict=True))

        task = cache(plan.study.validation_task)

        def compute(setting: str, method: str, some: list[int]) -> list[list[Runs]]:
            tried, trials = alive[_pool(plan, setting), method], []
            for seed in some:
                its = found(plan.targets[setting].source)[seed]
                table = transfer.table_for(plan, family_of(method), seed, its, task(setting, seed))
                key = key_for(seed, setting, "validation")
                trials += [transfer.Trial(seed, its, key, table, x) for x in tried]
            # Stopping at a level return leaves the steps to solve as they are.
            learned = transfer.learn(
                plan, setting, method, trials, Stopwatch(), statistics.IN_A_ROW
            )
            runs = [Runs(*statistics.steps_to_solve(x), y.diverged[None]) for x, y in learned]
            return [runs[i : i + len(tried)] for i in range(0, len(runs), len(tried))]

        for name in product(rotated(plan.targets, seeds[0]), rotated(plan.methods, seeds[0])):
            entry = _pool(plan, name[0]), name[1]
            for point, runs in sweeping.remembered(
                store, name, seeds, alive[entry], partial(compute, *name)
            ):
                yield entry, point, runs

    settings = sweeping.by_setting(sweeping.race(plan, tried, attempt, _cost, halving))
    budgets = {setting: target.budget for setting, target in plan.targets.items()}
    return {
        "study": plan.name,
        "seeds": list(seeds),
        "halving": halving,
        "budgets": budgets,
        "settings": settings,
    }


def _pool(plan: Plan, setting: str) -> str:
    """A seed has one task in a setting, so like settings are tuned as one."""
    pooled = plan.study.POOLED and plan.config.recipe == "default"
    return plan.study.setting(setting).tuned_as if pooled else setting


def _cost(runs: Runs) -> float:
    return float(np.log(runs.steps * np.where(runs.solved, 1.0, UNSOLVED)).mean())
