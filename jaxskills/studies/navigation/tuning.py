"""Choosing each method's learner settings, and the headline depth, on validation tasks."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from jaxskills import statistics, stopping
from jaxskills.agents import q_learning
from jaxskills.studies import sweeping
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.config import DEPTHS
from jaxskills.studies.navigation import transfer
from jaxskills.studies.navigation.plan import Plan
from jaxskills.studies.planning import Grid
from jaxskills.studies.sweeping import Entry, Points, Runs
from jaxskills.timing import Stopwatch

HALVING = True  # for the values that ship
GRID: Grid = {
    "actors": (1, 64),
    "alpha": (1.0, 0.5),
    "epsilon": (0.0, 0.02, 0.1, 0.2, 0.3),
    "initial_q": (0.0, 1e-4, 1e-3, 1e-2),
    "bias": (1.0, 10.0, 100.0),
}
# Without exploring, a learner keeps the first path that its options find. That is quick, but long.
MOST_DETOUR = 1.005


def points(plan: Plan, grid: Grid | None = None, preset: str = "default") -> Points:
    """The learners to try for each setting and method: `grid`'s, or else the preset's."""
    if preset == "paper":
        raise ValueError("the FraCOs paper gives no grid for its tabular learner")
    bases = {
        (name, method): x.learners[method]
        for name, x in plan.targets.items()
        for method in plan.methods
    }
    sweeping.check_grid(grid or {}, bases.values())
    fixed = () if grid else plan.config.learner
    return {entry: sweeping.grid_points(base, grid or GRID, fixed) for entry, base in bases.items()}


def tune(
    plan: Plan, tried: Points, halving: bool = False, store: Store | None = None
) -> dict[str, Any]:
    """Points rank by whether they solve nine tasks in ten, then by whether they end on shortest
    paths, and then by their IQM of steps to solve. The headline depth is chosen in the same way."""
    seeds = sweeping.tuning_seeds(len(plan.seeds))
    store = store or Store()

    def attempt(
        now: Plan, seeds: Sequence[int], alive: Points
    ) -> Iterator[tuple[Entry, Any, Runs]]:
        @cache
        def found(source: str) -> dict[int, transfer.Discovery]:
            each = transfer.discover(plan, source, seeds, Stopwatch(), store)
            return dict(zip(seeds, each, strict=True))

        @lru_cache(len(seeds))
        def trials(setting: str, seed: int) -> Callable[[str], transfer.Trial]:
            its = found(now.targets[setting].source)[seed]
            return transfer.trials(now, setting, "validation", seed, its, Stopwatch())

        def compute(setting: str, method: str, some: list[int]) -> list[list[Runs]]:
            batch, runs = [trials(setting, seed)(method) for seed in some], []
            for point in alive[setting, method]:
                stopping.check()
                learned = transfer.learn(now, method, batch, point, now.targets[setting].budget)
                runs.append([_runs(x, *y) for x, y in zip(batch, learned, strict=True)])
            return [list(each) for each in zip(*runs, strict=True)]

        for setting, method in alive:
            # The control imitates the headline depth, so that is part of its name.
            depth = now.targets[setting].headline_depth * (method == "random-options")
            name, entry = (setting, f"{method}-{depth}"), (setting, method)
            for point, runs in sweeping.remembered(
                store, name, seeds, alive[entry], partial(compute, *entry)
            ):
                yield entry, point, runs

    def search(now: Plan) -> dict[Entry, dict[str, Any]]:
        wanted = {entry: x for entry, x in tried.items() if entry[1] in now.methods}
        return sweeping.race(plan, wanted, partial(attempt, now), _cost, halving) if wanted else {}

    # The control imitates the headline depth, so it comes last.
    control = tuple(method for method in plan.methods if method == "random-options")
    best = search(plan._replace(methods=tuple(x for x in plan.methods if x not in control)))
    targets = {}
    for setting, target in plan.targets.items():
        rows = {d: best[setting, f"fracos-{d}"] for d in DEPTHS if (setting, f"fracos-{d}") in best}
        ranks = {
            depth: _rank(x["steps_to_solve"], x["share_solved"], x["detour"])
            for depth, x in rows.items()
        }
        targets[setting] = target._replace(
            headline_depth=min(ranks, key=ranks.__getitem__, default=target.headline_depth)
        )
    settings = sweeping.by_setting(best | search(plan._replace(methods=control, targets=targets)))
    for setting, (_, tasks, budget, depth, _) in targets.items():
        settings[setting] |= {"headline_depth": depth, "tasks": tasks, "budget": budget}
    return {"study": plan.name, "seeds": list(seeds), "halving": halving, "settings": settings}


def _runs(trial: transfer.Trial, curves: statistics.Curves, result: q_learning.Result) -> Runs:
    diverged = np.isnan(result.q).any(axis=(1, 2))
    detour = curves.length[:, -1] / trial.shortest
    return Runs(*statistics.steps_to_solve(curves), diverged, detour=detour)


def _cost(runs: Runs) -> tuple[float, ...]:
    return _rank(round(statistics.iqm(runs.steps)), runs.solved.mean(), statistics.iqm(runs.detour))


def _rank(steps: float, share: float, detour: float) -> tuple[float, ...]:
    return share < statistics.ENOUGH_SOLVED, detour > MOST_DETOUR, steps, -share
