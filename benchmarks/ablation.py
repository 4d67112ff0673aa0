"""What each part of the default discovery is worth, in steps to solve on validation tasks.

    python benchmarks/ablation.py [fracos] [dec-options]

All rows of a method share their source policies, tasks, keys and one untuned learner.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from envs_jax import layouts
from jaxskills import dec_options, fracos, options, parallel, statistics
from jaxskills.agents import ppo
from jaxskills.hyperparameters import PPO, DecOptions, Fracos, QLearning
from jaxskills.studies import combogrid, crossing
from jaxskills.studies.config import FIRST_TUNING_SEED, STUDIES
from jaxskills.studies.navigation import transfer
from jaxskills.studies.navigation.plan import make_plan
from jaxskills.studies.planning import evaluation_steps
from jaxskills.studies.seeding import key_for
from jaxskills.studies.sweeping import tuning_seeds

NAVIGATION = {"14x14": "metagrid", "21x21": "metagrid", "nine-rooms": "rooms"}
NAVIGATION_SEEDS = tuning_seeds(12)
_ROOMS_PPO = PPO(epochs=10, ticks=64, learning_rate=0.005, entropy=0.01, anneal=False)
# The study, the seeds of source policies, the runs among them, the budget and the learner.
DECOMPOSITION = {
    "four-rooms-1": (crossing, 32, 64, 30_000, PPO(**vars(_ROOMS_PPO) | {"ticks": 32})),
    "four-rooms-3": (crossing, 32, 64, 200_000, _ROOMS_PPO),
    "5x5": (combogrid, 12, 24, 200_000, PPO(epochs=10, anneal=False)),
}
FRACOS = {
    "The default": Fracos(),
    "`--relearn`": Fracos(relearn=True),
    "`--features raw --action-weight 1`": Fracos(features="raw", action_weight=1.0),
    "`--initiation strength`": Fracos(initiation="strength"),
}
DEC_OPTIONS = {
    "The default": DecOptions(),
    "`--no-preconditions`": DecOptions(preconditions=False),
    "`--no-surprise`": DecOptions(surprise=False),
    "`--no-preconditions --no-surprise`": DecOptions(preconditions=False, surprise=False),
    "`--no-stretches`": DecOptions(stretches=False),
    "`--no-stretches --no-blind`": DecOptions(stretches=False, blind=False),
    "`--candidates whole`": DecOptions(candidates="whole"),
}


@cache
def plan_of(setting: str) -> Any:
    study = NAVIGATION[setting]
    return make_plan(study, STUDIES[study].config(settings=(setting,)))


@cache
def hierarchy(source: str, seed: int, settings: Fracos) -> fracos.Hierarchy:
    count, budget, success_return = (plan := plan_of(source)).sources[source]
    tasks = transfer.tasks_of(plan, source, "source", seed, count)
    key = key_for(seed, source, "discovery")
    return fracos.discover(
        key, transfer.ENV, tasks, budget=budget, success_return=success_return, settings=settings
    )


def navigate(find: Callable[[str, int], options.OptionSet], setting: str) -> float:
    plan, steps = plan_of(setting), []
    target = plan.targets[setting]
    for seed in NAVIGATION_SEEDS:
        tasks = transfer.tasks_of(plan, setting, "validation", seed, 50)
        trial = transfer.Trial(
            key_for(seed, setting, "validation"),
            options.tabulate_tasks(transfer.ENV, tasks, find(target.source, seed), round_to=8),
            layouts.shortest_path(tasks.walls, tasks.start, tasks.goal),
        )
        ((curves, _),) = transfer.learn(plan, "", [trial], QLearning(epsilon=0.2), target.budget)
        steps.append(statistics.steps_to_solve(curves)[0])
    return statistics.iqm(steps)


@cache
def sources(study: Any, source: str, budget: int, seed: int) -> tuple[list[Any], list[Any]]:
    """The policies that solved their tasks, and their episodes."""
    tasks = study.source_tasks(source)
    tables = [options.tabulate(study.world(), x, options.Primitives(3)) for x in tasks]
    keys = [key_for(seed, source, str(task)) for task in range(len(tasks))]
    solved = [x for x in dec_options.solve(keys, tables, budget=budget) if x.policy]
    return [x.policy for x in solved], [x.trajectories for x in solved]


@cache
def validation_task(setting: str, seed: int) -> Any:
    return DECOMPOSITION[setting][0].validation_task(setting, seed)


def transfer_with(find: Callable[..., options.OptionSet], setting: str) -> float:
    study, seeds, runs, budget, learner = DECOMPOSITION[setting]
    known, marks = study.setting(setting), evaluation_steps(budget, 1000)
    sets = [
        find(*sources(study, known.source, known.source_budget, x)) for x in tuning_seeds(seeds)
    ]

    def solved(seed: int) -> np.ndarray:
        task, found = validation_task(setting, seed), sets[(seed - FIRST_TUNING_SEED) % seeds]
        table, key = options.tabulate(study.world(), task, found), key_for(seed, setting)
        result = ppo.train(key, table, learner, marks, patience=statistics.IN_A_ROW)
        return jax.device_get(result.curve.terminated)

    flags = np.array(parallel.on_cores(solved, tuning_seeds(runs)))
    return statistics.iqm(statistics.steps_to_solve(statistics.Curves(marks, 0, 0, 0, flags))[0])


def rows(methods: list[str]) -> Iterator[tuple[str, list[float]]]:
    for name, settings in FRACOS.items() if "fracos" in methods else ():
        yield name, [navigate(partial(hierarchy, settings=settings), x) for x in NAVIGATION]
    for name, rule in DEC_OPTIONS.items() if "dec-options" in methods else ():
        find = partial(dec_options.discover, settings=rule)
        yield name, [transfer_with(find, x) for x in DECOMPOSITION]


if __name__ == "__main__":
    print(f"FraCOs in {', '.join(NAVIGATION)}; Dec-Options in {', '.join(DECOMPOSITION)}")
    for name, steps in rows(sys.argv[1:] or ["fracos", "dec-options"]):
        print(f"| {name} | {' | '.join(f'{x:,.0f}' for x in steps)} |", flush=True)
