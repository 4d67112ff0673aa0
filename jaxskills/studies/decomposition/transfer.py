"""The experiment that both Dec-Options studies run: solve, decompose, then learn a new task."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxskills.agents import dqn, ppo, training
from jaxskills.dec_options import sources as source_policies
from jaxskills.dec_options.discovery import decompose, whole_policies
from jaxskills.hyperparameters import DQN, PAPER_DEC_OPTIONS, PPO
from jaxskills.options import OptionSet, Primitives, Table, random_options, tabulate
from jaxskills.statistics import Curves
from jaxskills.studies.decomposition.plan import Plan
from jaxskills.studies.planning import evaluation_steps
from jaxskills.studies.seeding import key_for
from jaxskills.timing import Stopwatch

_FIRST_EVALUATION = 1000


class Discovery(NamedTuple):
    """One seed's source policies, and each family's options from them."""

    sources: list[source_policies.Source]
    options: dict[str, OptionSet]


def discover(plan: Plan, source: str, seeds: Sequence[int], clock: Stopwatch) -> list[Discovery]:
    env, (learner, budget, patience, gamma) = plan.study.world(), plan.sources[source]
    tasks = plan.study.source_tasks(source) if plan.families != ["flat"] else []
    with clock("tables"):
        tables = [tabulate(env, task, Primitives(env.num_actions), gamma) for task in tasks]
    with clock("source learning"):
        keys = [key_for(seed, source, str(task)) for seed in seeds for task in range(len(tasks))]
        solved = source_policies.solve(keys, tables * len(seeds), learner, budget, patience)
    each = [solved[i * len(tasks) : (i + 1) * len(tasks)] for i in range(len(seeds))]
    with clock("selection"):
        return [
            Discovery(x, _option_sets(plan, seed, x)) for seed, x in zip(seeds, each, strict=True)
        ]


def _option_sets(
    plan: Plan, seed: int, sources: list[source_policies.Source]
) -> dict[str, OptionSet]:
    """Each family's options, from the policies that solved their tasks."""
    policies = [x.policy for x in sources if x.policy is not None]
    episodes = [x.trajectories for x in sources if x.trajectories is not None]
    sets: dict[str, Any] = dict.fromkeys(plan.families, Primitives(plan.study.world().num_actions))
    if not policies:
        return sets
    rules = {
        "dec-options": plan.selection,
        "dec-options-whole": dataclasses.replace(plan.selection, candidates="whole"),
        "dec-options-paper": PAPER_DEC_OPTIONS,
    }
    for family, rule in rules.items():
        if family in sets or (family == "dec-options" and "random-options" in sets):
            sets[family], _ = decompose(policies, episodes, rule, key_for(seed, "search"))
    if "neural-augmented" in sets:
        sets["neural-augmented"] = whole_policies(
            policies, episodes[0].obs.shape[1:], plan.selection
        )
    if "random-options" in sets:
        model = sets["dec-options"]
        sets["random-options"] = random_options(key_for(seed, "random"), model, model.lengths)
    return {family: sets[family] for family in plan.families}


def learn(
    keys: Sequence[jax.Array],
    tables: Sequence[Table],
    learner: PPO | DQN,
    budget: int,
    patience: int = 0,
) -> list[tuple[Curves, training.Result]]:
    """Learn each table's task from scratch. It counts as solved where the greedy policy ends it."""
    steps = evaluation_steps(budget, _FIRST_EVALUATION)
    train = ppo.train if isinstance(learner, PPO) else dqn.train
    return [
        (Curves(steps, *(np.asarray(x)[None] for x in (result.decisions, *result.curve))), result)
        for result in training.train_each(train, keys, tables, learner, steps, patience)
    ]
