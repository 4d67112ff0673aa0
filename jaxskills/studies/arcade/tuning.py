"""Choosing each method's learner settings, for all games as one, on validation levels."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from envs_jax import procgen
from jaxskills import machines, options, statistics
from jaxskills.studies import dispatch, sweeping
from jaxskills.studies.arcade import estimate, methods
from jaxskills.studies.arcade.jobs import on_devices
from jaxskills.studies.arcade.methods import Job
from jaxskills.studies.arcade.plan import FAMILIES, POOL, Plan
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.planning import Grid
from jaxskills.studies.sweeping import Entry, Points, Runs

GRIDS: dict[str, Grid] = {
    "default": {"learning_rate": (0.0005, 0.001, 0.002), "entropy": (0.003, 0.01)},
    "paper": {"learning_rate": (1e-3, 1e-4, 1e-5), "entropy": (0.1, 0.01, 0.001)},  # A.13
}


def points(plan: Plan, grid: Grid | None = None, preset: str = "default") -> Points:
    """The learners to try for each method: `grid`'s, or else the preset's."""
    sweeping.check_grid(grid or {}, plan.learners.values())
    tried, fixed = {}, () if grid else plan.config.learner
    for method, base in plan.learners.items():
        tried[POOL, method] = sweeping.grid_points(base, grid or GRIDS[preset], fixed)
        for learner in tried[POOL, method]:
            plan.check_learner(method, learner)
    return tried


def tune(plan: Plan, tried: Points, halving: bool, store: Store) -> dict[str, Any]:
    """The best point has the highest mean of the normalised returns at its last evaluations."""

    def warm_up(job: Job, family: str) -> options.OptionSet:
        name = "options", job.game, family
        (found,) = store.each(name, [job.seed], lambda _: [methods.warm_up(job, family).options])
        job.snapshots(f"{family} warm-up").discard()
        return found

    def run(job: Job, method: str, point: Any) -> Runs:
        name = f"{method}-{hashlib.sha256(repr(point).encode()).hexdigest()[:12]}"

        def compute(_: list[int]) -> list[list[Runs]]:
            chosen = warm_up(job, FAMILIES[method]) if method in FAMILIES else None
            size = point.least_budget
            marks = np.unique(np.maximum(plan.budget - size * np.arange(statistics.IN_A_ROW), size))
            learned = methods.learn(job, name, method, point, chosen, ["validation"], marks)
            curves = learned.curves["validation"]
            score = procgen.GAMES[job.game].normalised(curves.returns.mean(axis=1))
            diverged = np.array([learned.end.diverged])
            return [[Runs(*statistics.steps_to_solve(curves), diverged, score)]]

        ((_, runs),) = sweeping.remembered(store, (job.game, method), [job.seed], [point], compute)
        job.snapshots(name).discard()
        return runs

    def jobs(seeds: Sequence[int]) -> list[Job]:
        return [Job(plan, *x, store, lambda steps: None) for x in product(plan.games, seeds)]

    def divide(seeds: Sequence[int], alive: Points, done: Callable[[float], None]) -> None:
        """Every point is a job of its own, once the warm-ups that they share are made."""
        first = [partial(warm_up, *x) for x in product(jobs(seeds), plan.discovery)]
        every = [(job, entry[1], x) for job in jobs(seeds) for entry in alive for x in alive[entry]]

        def counted(*one: Any) -> None:
            run(*one)
            done(len(seeds) / len(every))

        then = [partial(counted, *x) for x in every]
        largest = max(estimate.job_bytes(plan._replace(learners={m: x})) for _, m, x in every)
        workers = estimate.workers(plan, largest)
        for work in (first, then):
            dispatch.run_all(on_devices(machines.share(work)), workers)

    def attempt(seeds: Sequence[int], alive: Points) -> Iterator[tuple[Entry, Any, Runs]]:
        for job, entry in product(jobs(seeds), alive):
            yield from ((entry, x, run(job, entry[1], x)) for x in alive[entry])

    best = sweeping.race(plan, tried, attempt, lambda runs: -runs.score.mean(), halving, divide)
    seeds = list(sweeping.tuning_seeds(len(plan.seeds)))
    about = {"study": plan.name, "seeds": seeds, "halving": halving, "games": plan.games}
    about |= {"budget": plan.budget, "warmup": plan.warmup}
    return about | {"settings": sweeping.by_setting(best)}
