"""Choosing each method's learner settings on validation tasks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxskills import statistics
from jaxskills.agents.training import check_budget
from jaxskills.studies import sweeping
from jaxskills.studies.config import family_of, learner_of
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


def tune(plan: Plan, tried: Points, halving: bool = False) -> dict[str, Any]:
    """The best point has the lowest geometric mean of steps to solve."""
    seeds = sweeping.tuning_seeds(len(plan.seeds))

    def attempt(seeds: Sequence[int], alive: Points) -> Iterator[tuple[Entry, Any, Runs]]:
        for source in rotated(plan.sources, seeds[0]):
            found = transfer.discover(plan, source, seeds, Stopwatch())
            for setting in (name for name, x in plan.targets.items() if x.source == source):
                tasks = [plan.study.validation_task(setting, seed) for seed in seeds]
                for method in rotated(plan.methods, seeds[0]):
                    entry, trials = (_pool(plan, setting), method), []
                    for seed, discovery, task in zip(seeds, found, tasks, strict=True):
                        table = transfer.table_for(plan, family_of(method), seed, discovery, task)
                        key = key_for(seed, setting, "validation")
                        trials += [
                            transfer.Trial(seed, discovery, key, table, x) for x in alive[entry]
                        ]
                    # Stopping at a level return leaves the steps to solve as they are.
                    learned = transfer.learn(
                        plan, setting, method, trials, Stopwatch(), statistics.IN_A_ROW
                    )
                    for trial, (curves, result) in zip(trials, learned, strict=True):
                        yield (
                            entry,
                            trial.learner,
                            Runs(*statistics.steps_to_solve(curves), result.diverged[None]),
                        )

    settings = sweeping.by_setting(sweeping.race(seeds, tried, attempt, _cost, halving))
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
