"""The experiment that the FraCOs studies run: discover on source tasks, then learn unseen ones."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from envs_jax import NavigationParams, layouts, make
from jaxskills import stopping
from jaxskills.agents import q_learning
from jaxskills.baselines import controls, graph_options
from jaxskills.baselines.ez_greedy import ez_greedy
from jaxskills.fracos.discovery import Round, Solved, rounds, solve
from jaxskills.hyperparameters import QLearning
from jaxskills.options import OptionSet, Primitives, Table, random_options, tabulate_tasks
from jaxskills.statistics import Curves
from jaxskills.studies import custom
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.config import GRAPH_METHODS
from jaxskills.studies.navigation.plan import Plan
from jaxskills.studies.navigation.study import Role
from jaxskills.studies.planning import evaluation_steps
from jaxskills.studies.seeding import key_for
from jaxskills.timing import Stopwatch

SOLVED_WITHIN = 1.5  # times the shortest path
# Every task brings its own params, so one environment, and one compiled program, serves them all.
ENV, _ = make("FourRooms")


class Discovery(NamedTuple):
    """One seed's options, and what they came from."""

    tasks: NavigationParams | None  # None where no method needs any
    solved: list[Solved]  # the source tasks, with primitive actions alone; empty likewise
    hierarchies: dict[str, list[Round]]  # by family
    sets: dict[str, OptionSet]  # the other options that come from the source tasks, by method


class Trial(NamedTuple):
    """One seed's unseen tasks in one setting, ready for a method to learn."""

    key: jax.Array
    tables: Table
    shortest: NDArray[np.float64]  # [tasks] for scoring only


def discover(
    plan: Plan,
    source: str,
    seeds: Sequence[int],
    clock: Stopwatch,
    store: Store,
    advance: Callable[[int], None] = lambda levels: None,
) -> list[Discovery]:
    """For each seed, all options that the plan needs from `source`."""
    count, budget, success_return = plan.sources[source]
    depths, gamma = plan.depths(source), plan.config.gamma
    others = _other_sets(plan)
    if not depths and not others:
        return [Discovery(None, [], {}, {}) for _ in seeds]
    with clock("tasks"):
        tasks = [tasks_of(plan, source, "source", seed, count) for seed in seeds]
    keys = [key_for(seed, source, "discovery") for seed in seeds]

    def known(seed: int, family: str | None, depth: int) -> list[Solved]:
        """The passes that need not be made again: an earlier run's, and then this one's."""
        passes = _earlier(plan, source, seed, family) or (first[seed] if family else [])
        while len(passes) < depth and (
            piece := store.get(_pass(source, family, len(passes), seed))
        ):
            passes = [*passes, Solved(*piece)]
        return passes

    first: dict[int, list[Solved]] = {seed: known(seed, None, 1) for seed in seeds}
    if not all(first.values()):
        primitives = [Primitives(ENV.num_actions)] * len(seeds)
        solved = solve(keys, ENV, tasks, primitives, 0, budget, plan.source_learner, gamma, clock)
        for seed, one in zip(seeds, solved, strict=True):
            first[seed] = [one]
            store.put(_pass(source, None, 0, seed), tuple(one))
    found = [Discovery(*x, {}, {}) for x in zip(tasks, first.values(), strict=True)]
    for family, depth in depths.items():
        before = [known(seed, family, depth) for seed in seeds]
        settings = plan.discovery[family], plan.source_learner, gamma
        levels = rounds(keys, ENV, tasks, depth, budget, success_return, *settings, clock, before)
        for number, level in enumerate(levels):
            for seed, discovery, its_round in zip(seeds, found, level, strict=True):
                discovery.hierarchies.setdefault(family, []).append(its_round)
                if plan.discovery[family].relearn and number >= min(map(len, before)):
                    store.put(_pass(source, family, number, seed), tuple(its_round.solved))
            advance(len(seeds))
            stopping.check()
    for seed, discovery in zip(seeds, found, strict=True):
        for method in others:
            with clock("other discovery"):
                _add_set(plan, source, method, seed, discovery)
    return found


def discovery_steps(plan: Plan, source: str, seed: int) -> int:
    """The primitive steps of one seed's passes over the source tasks, but for an earlier run's."""
    (count, budget, _), depths = plan.sources[source], plan.depths(source)
    first = bool(depths or _other_sets(plan)) and not _earlier(plan, source, seed, None)
    later = (
        _passes(plan, x, depth) - max(len(_earlier(plan, source, seed, x)), 1)
        for x, depth in depths.items()
    )
    return count * budget * (first + sum(max(x, 0) for x in later))


def cost(plan: Plan, setting: str, method: str) -> int:
    """The primitive steps that one seed's options took to discover, in whichever run."""
    count, budget, _ = plan.sources[plan.targets[setting].source]
    hierarchy = plan.hierarchy_of(method, setting)
    return (
        count * budget * (_passes(plan, *hierarchy) if hierarchy else method in _other_sets(plan))
    )


def _passes(plan: Plan, family: str, depth: int) -> int:
    return depth if plan.discovery[family].relearn else 1


def _other_sets(plan: Plan) -> list[str]:
    return [x for x in plan.methods if x in GRAPH_METHODS or plan.config.discovery_of(x)]


def _pass(source: str, family: str | None, number: int, seed: int) -> tuple[str | int, ...]:
    return "sources", source, f"{family or 'flat'}-{number}", seed


def _earlier(plan: Plan, source: str, seed: int, family: str | None) -> list[Solved]:
    """The earlier run's passes that this one would repeat. All but the first depend on options."""
    saved, then = plan.earlier.saved.get((source, seed), {}), plan.earlier.config
    if family is None:
        passes = next(iter(saved.values()))["rounds"][:1] if saved else []
    else:
        same = (
            family in saved
            and then["sources"][source]["success_return"] == plan.sources[source].success_return
            and (family != "fracos" or then["fracos"] == vars(plan.discovery[family]))
        )
        passes = saved[family]["rounds"] if same else []
    return [Solved(x["policies"], x["trajectories"], x.get("transitions")) for x in passes]


def _add_set(plan: Plan, source: str, method: str, seed: int, found: Discovery) -> None:
    policies, episodes, transitions = found.solved[0]
    if method in GRAPH_METHODS:
        sizes = policies.shape[1], ENV.num_actions, plan.baselines.graph_options
        found.sets[method] = getattr(graph_options, method)(transitions, *sizes)
        return
    name = plan.config.discovery_of(method)
    if name not in found.sets:
        success = episodes.successful(plan.sources[source].success_return)
        known = episodes.replace(success=success, num_actions=ENV.num_actions)
        sources = custom.Sources(known, list(policies), ENV.num_actions)
        found.sets[name] = custom.call(
            name, plan.config.discovery[name], key_for(seed, name), sources
        )
    if method != name:
        tables = tabulate_tasks(ENV, found.tasks, found.sets[name])
        found.sets[method] = custom.control(key_for(seed, method), found.sets[name], [tables])


def trials(
    plan: Plan, setting: str, role: Role, seed: int, found: Discovery, clock: Stopwatch
) -> Callable[[str], Trial]:
    """From a method, its tables for one seed. All depths of a family share one tabulation."""
    with clock("tasks"):
        tasks = tasks_of(plan, setting, role, seed, plan.targets[setting].tasks)
        shortest = layouts.shortest_path(tasks.walls, tasks.start, tasks.goal)
    shared: dict[str, Table] = {}

    def tabulate(options: OptionSet) -> Table:
        return tabulate_tasks(ENV, tasks, options, plan.config.gamma, round_to=8)

    def tables_for(method: str) -> Table:
        hierarchy = plan.hierarchy_of(method, setting)
        if hierarchy is None:
            fixed = controls.named(method, key_for(seed, method), ENV.num_actions, plan.baselines)
            return tabulate(found.sets.get(method, fixed))
        family, depth = hierarchy
        options = found.hierarchies[family][-1].options
        if method == "random-options":
            lengths = np.ravel(options.mean_length)
            return tabulate(random_options(key_for(seed, method), options.up_to(depth), lengths))
        if family not in shared:
            shared[family] = tabulate(options)
        return shared[family].up_to(depth)

    def trial(method: str) -> Trial:
        with clock("tables"):
            tables = jax.block_until_ready(tables_for(method))
        return Trial(key_for(seed, setting, role), tables, shortest)

    return trial


def learn(
    plan: Plan, method: str, batch: Sequence[Trial], learner: QLearning, budget: int
) -> list[tuple[Curves, q_learning.Result]]:
    """Learn every task of each trial from scratch, and score the greedy policies on the way."""
    steps = evaluation_steps(budget)
    keys, tables, shortest = zip(*batch, strict=True)
    smdps: Any = tables
    if method == "ez-greedy":  # which takes over the learner's own exploration
        around = ez_greedy(None, ENV.num_actions, learner.epsilon, plan.baselines.zeta)  # type: ignore[arg-type]
        around = jax.tree.map(lambda x: np.broadcast_to(x, (len(shortest[0]), *x.shape)), around)
        smdps = [around.replace(plain=x) for x in tables]
        learner = dataclasses.replace(learner, epsilon=0.0)
    scored = []
    for result, fewest in zip(
        q_learning.train_together(keys, smdps, learner, steps), shortest, strict=True
    ):
        returns, length, terminated = result.curve
        solved = terminated & (length <= SOLVED_WITHIN * fewest[:, None])
        scored.append((Curves(steps, result.decisions, returns, length, solved), result))
    return scored


def tasks_of(plan: Plan, setting: str, role: Role, seed: int, count: int) -> NavigationParams:
    tasks = plan.study.tasks(setting, role, seed, count)
    return tasks.replace(max_steps_in_episode=np.full(count, plan.max_steps, np.int32))
