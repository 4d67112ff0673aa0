"""Choosing each method's learner settings, and the headline depth, on validation tasks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxskills import console, statistics
from jaxskills.hyperparameters import QLearning
from jaxskills.studies.navigation import transfer
from jaxskills.studies.navigation.plan import Plan, depth_of
from jaxskills.studies.planning import Grid, grid_points, tuning_seeds
from jaxskills.studies.seeding import over_seeds
from jaxskills.timing import Stopwatch

GRID: Grid = {
    "actors": (1, 64),
    "alpha": (1.0, 0.5, 0.1),
    "epsilon": (0.0, 0.02, 0.1),
    "initial_q": (0.0, 1e-4, 1e-3, 1e-2, 0.1),
    "bias": (1.0, 10.0, 100.0),
}


def tune(plan: Plan, grid: Grid = GRID) -> dict[str, Any]:
    """Try every point of `grid` for every method and setting, on seeds that no study reports.

    The best point has the lowest IQM of steps to solve among those that solve nine tasks in ten,
    or among all if none does. The headline depth is chosen in the same way.
    """
    plan = plan._replace(seeds=tuning_seeds(len(plan.seeds)))
    grid, points = grid_points(QLearning(), grid, plan.config.learner)
    # The control imitates the headline depth, so it comes last.
    control = tuple(method for method in plan.methods if method == "random-options")
    others = tuple(method for method in plan.methods if method not in control)
    settings: dict[str, Any] = {}
    with console.progress_bars() as bars:
        total = len(points) * len(plan.methods) * len(plan.targets) * len(plan.seeds)
        bar = bars.add_task("Tuning", total=total)
        for source in plan.sources:
            discover = partial(transfer.discover, plan, source, clock=Stopwatch())
            found = over_seeds(plan.seeds, discover)
            for setting, target in plan.targets.items():
                if target.source != source:
                    continue
                search = setting, found, points, lambda n: bars.advance(bar, n)
                best = _search(plan._replace(methods=others), *search)
                depths = [method for method in others if method == f"fracos-{depth_of(method)}"]
                if depths:
                    depth = depth_of(min(depths, key=lambda method: _rank(best[method])))
                    target = target._replace(headline_depth=depth)
                best |= _search(plan._replace(methods=control, targets={setting: target}), *search)
                settings[setting] = {"headline_depth": target.headline_depth, "methods": best}
                settings[setting] |= {"tasks": target.tasks, "budget": target.budget}
    return {"study": plan.name, "seeds": list(plan.seeds), "grid": dict(grid), "settings": settings}


def _search(
    plan: Plan,
    setting: str,
    found: list[dict[str, transfer.Discovery]],
    points: list[QLearning],
    advance: Callable[[int], None],
) -> dict[str, dict[str, Any]]:
    """Each method's best point."""
    budget = plan.targets[setting].budget

    def work(seeds: Sequence[int]) -> list[dict[str, Any]]:
        each = [(seed, found[plan.seeds.index(seed)]) for seed in seeds]
        streams = [transfer.trials(plan, setting, "validation", *x, Stopwatch()) for x in each]
        scores = {}
        for batch in zip(*streams, strict=True):
            method, trials = batch[0][0], [trial for _, trial in batch]
            runs = []
            for point in points:
                learned = transfer.learn(trials, point, budget)
                runs.append(np.hstack([statistics.steps_to_solve(x) for x, _ in learned]))
                advance(len(seeds))
            scores[method] = runs  # [points, (steps, solved), runs]
        return [scores]

    groups = over_seeds(plan.seeds, work)
    best = {}
    for method in plan.methods:
        scores = np.concatenate([group[method] for group in groups], axis=-1)
        rows = [
            {"learner": vars(point), "steps_to_solve": round(float(statistics.iqm(steps)))}
            | {"share_solved": round(float(solved.mean()), 3)}
            for point, (steps, solved) in zip(points, scores, strict=True)
        ]
        best[method] = min(rows, key=_rank)
    return best


def _rank(row: dict[str, Any]) -> tuple[bool, float, float]:
    share = row["share_solved"]
    return share < statistics.ENOUGH_SOLVED, row["steps_to_solve"], -share
