"""The experiment that both Dec-Options studies run: solve, decompose, then learn a new task."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxskills.agents import dqn, ppo, training
from jaxskills.agents.trajectories import concatenate
from jaxskills.baselines import controls, dceo, option_critic
from jaxskills.baselines import transfer as carrying
from jaxskills.baselines.ez_greedy import ez_greedy
from jaxskills.dec_options import sources as source_policies
from jaxskills.dec_options.discovery import decompose, whole_policies
from jaxskills.hyperparameters import DCEO, DQN, PAPER_DEC_OPTIONS, EzPPO, OptionCritic
from jaxskills.names import family_of
from jaxskills.options import OptionSet, Primitives, Table, tabulate
from jaxskills.statistics import Curves
from jaxskills.studies import custom
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.decomposition.plan import Plan
from jaxskills.studies.planning import changed, evaluation_steps
from jaxskills.studies.seeding import key_for
from jaxskills.timing import Stopwatch

CARRIERS: dict[str, type[carrying.Transferring]] = {
    "transfer-ppo": carrying.FineTuned,
    "pnn": carrying.Progressive,
    "modulating-mask": carrying.ModulatingMask,
}
_FROM_POLICIES = (
    "dec-options",
    "dec-options-whole",
    "dec-options-paper",
    "neural-augmented",
    "random-options",
)
_TRAINERS: dict[type, Any] = {DQN: dqn.train, OptionCritic: option_critic.train, DCEO: dceo.train}
_FIRST_EVALUATION = 1000


class Discovery(NamedTuple):
    """What one seed takes from its source tasks."""

    sources: list[source_policies.Source]
    options: dict[str, OptionSet]  # by family, for those that have options from the policies
    carried: dict[tuple[Any, ...], carrying.Carried]  # by family and layers, filled when needed
    tables: list[Table]  # the source tasks, with primitive actions


def discover(
    plan: Plan, source: str, seeds: Sequence[int], clock: Stopwatch, store: Store
) -> list[Discovery]:
    env, (learner, budget, patience, gamma) = plan.study.world(), plan.sources[source]
    families = [x for x in plan.families if x in _FROM_POLICIES or plan.config.discovery_of(x)]
    tasks = (
        plan.study.source_tasks(source) if families or set(plan.families) & set(CARRIERS) else []
    )
    with clock("tables"):
        tables = [tabulate(env, task, Primitives(env.num_actions), gamma) for task in tasks]
    each: list[list[source_policies.Source]] = [[] for _ in seeds]
    if (source, seeds[0]) in plan.earlier.saved:
        saved = [next(iter(plan.earlier.saved[source, seed].values())) for seed in seeds]
        each = [
            [
                source_policies.Source(*x, 0, 0)
                for x in zip(one["policies"], one["trajectories"], strict=True)
            ]
            for one in saved
        ]
    elif families:

        def solve(some: list[int]) -> list[list[tuple[Any, ...]]]:
            keys = [key_for(seed, source, str(task)) for seed in some for task in range(len(tasks))]
            with clock("source learning"):
                solved = source_policies.solve(keys, tables * len(some), learner, budget, patience)
            return [
                list(map(tuple, solved[i : i + len(tasks)]))
                for i in range(0, len(keys), len(tasks))
            ]

        kept = store.each(("sources", source), seeds, solve)
        each = [[source_policies.Source(*x) for x in one] for one in kept]
    with clock("selection"):
        return [
            Discovery(x, _option_sets(plan, families, seed, x, tasks), {}, tables)
            for seed, x in zip(seeds, each, strict=True)
        ]


def _option_sets(
    plan: Plan,
    families: list[str],
    seed: int,
    sources: list[source_policies.Source],
    tasks: list[Any],
) -> dict[str, OptionSet]:
    """Each family's options, from the policies that solved their tasks."""
    env = plan.study.world()
    policies = [x.policy for x in sources if x.policy is not None]
    episodes = [x.trajectories for x in sources if x.trajectories is not None]
    sets: dict[str, Any] = dict.fromkeys(families, Primitives(env.num_actions))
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

    def control(name: str, model: OptionSet) -> OptionSet:
        return custom.control(key_for(seed, name), model, [tabulate(env, x, model) for x in tasks])

    if "random-options" in sets:
        sets["random-options"] = control("random", sets["dec-options"])
    for name in dict.fromkeys(filter(None, map(plan.config.discovery_of, families))):
        known = custom.Sources(
            concatenate(episodes).replace(num_actions=env.num_actions), policies, env.num_actions
        )
        sets[name] = custom.call(name, plan.config.discovery[name], key_for(seed, name), known)
        if (imitation := f"random-{name}") in sets:
            sets[imitation] = control(imitation, sets[name])
    return {family: sets[family] for family in families}


def table_for(plan: Plan, family: str, seed: int, found: Discovery, task: Any) -> Table:
    env = plan.study.world()
    fixed = controls.named(family, key_for(seed, family), env.num_actions, plan.baselines)
    return tabulate(env, task, found.options.get(family, fixed), plan.config.gamma)


class Trial(NamedTuple):
    """One run of a method on a new task."""

    seed: int
    found: Discovery
    key: jax.Array
    table: Table
    learner: Any


def learn(
    plan: Plan,
    setting: str,
    method: str,
    trials: Sequence[Trial],
    clock: Stopwatch,
    patience: int = 0,
) -> list[tuple[Curves, training.Result]]:
    """Learn each trial's task. It counts as solved where the greedy policy ends it."""
    target, family = plan.targets[setting], family_of(method)
    steps, runs = evaluation_steps(target.budget_of(method), _FIRST_EVALUATION), []
    with clock("source learning"):
        models = _carried(plan, target.source, family, trials) if family in CARRIERS else []
    for number, trial in enumerate(trials):
        smdp: Any = trial.table
        if isinstance(trial.learner, EzPPO):
            smdp = ez_greedy(
                smdp, plan.study.world().num_actions, trial.learner.epsilon, plan.baselines.zeta
            )
        runs.append((trial.key, smdp, trial.learner, steps, patience, *models[number : number + 1]))

    with clock("learning"):
        results = training.train_each(_TRAINERS.get(type(trials[0].learner), ppo.train), runs)
    return [
        (Curves(steps, *(np.asarray(x)[None] for x in (result.decisions, *result.curve))), result)
        for result in results
    ]


def _carried(
    plan: Plan, source: str, family: str, trials: Sequence[Trial]
) -> list[carrying.Transferring]:
    """Each trial's networks after the source tasks, which are learned as source policies are."""
    learner, budget, patience, _ = plan.sources[source]
    kinds = [(family, x.learner.policy_layers, x.learner.critic_layers) for x in trials]
    for kind in dict.fromkeys(kinds):
        lacking = {
            trial.seed: trial.found
            for trial, its in zip(trials, kinds, strict=True)
            if its == kind and kind not in trial.found.carried
        }
        learned = carrying.learn_each_in_turn(
            [key_for(seed, source, family) for seed in lacking],
            CARRIERS[family],
            trials[0].found.tables,
            changed(learner, {"policy_layers": kind[1], "critic_layers": kind[2]}),
            source_policies.evaluations(budget),
            patience,
        )
        for found, carried in zip(lacking.values(), learned, strict=True):
            found.carried[kind] = carried
    return [x.found.carried[kind].model for x, kind in zip(trials, kinds, strict=True)]
