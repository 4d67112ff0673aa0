"""The experiment that both FraCOs studies run: discover on source tasks, then learn unseen ones."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from envs_jax import NavigationParams, layouts, make
from jaxskills.agents import q_learning
from jaxskills.fracos.discovery import Round, rounds
from jaxskills.hyperparameters import QLearning
from jaxskills.options import OptionSet, Primitives, Table, random_options, tabulate_tasks
from jaxskills.statistics import Curves
from jaxskills.studies.navigation.plan import Plan
from jaxskills.studies.navigation.study import Role
from jaxskills.studies.planning import evaluation_steps
from jaxskills.studies.seeding import key_for
from jaxskills.timing import Stopwatch

SOLVED_WITHIN = 1.5  # times the shortest path
# Every task brings its own params, so one environment, and one compiled program, serves them all.
ENV, _ = make("FourRooms")


class Discovery(NamedTuple):
    """One seed's options of one family, and what they came from."""

    tasks: NavigationParams
    rounds: list[Round]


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
    advance: Callable[[int], None] = lambda levels: None,
) -> list[dict[str, Discovery]]:
    """For each seed, every family of options that the plan needs from `source`."""
    count, budget, success_return = plan.sources[source]
    found: list[dict[str, Discovery]] = [{} for _ in seeds]
    for family, depth in plan.depths(source).items():
        with clock("tasks"):
            tasks = [_tasks(plan, source, "source", seed, count) for seed in seeds]
        keys = [key_for(seed, source, "discovery") for seed in seeds]
        settings = plan.discovery[family], plan.source_learner, plan.config.gamma
        levels = []
        for level in rounds(keys, ENV, tasks, depth, budget, success_return, *settings, clock):
            levels.append(level)
            advance(len(seeds))
        for families, its_tasks, *its_rounds in zip(found, tasks, *levels, strict=True):
            families[family] = Discovery(its_tasks, its_rounds)
    return found


def trials(
    plan: Plan,
    setting: str,
    role: Role,
    seed: int,
    found: dict[str, Discovery],
    clock: Stopwatch,
) -> Iterator[tuple[str, Trial]]:
    """Each method's tables for one seed. All depths of a family share one tabulation."""
    with clock("tasks"):
        tasks = _tasks(plan, setting, role, seed, plan.targets[setting].tasks)
        shortest = layouts.shortest_path(tasks.walls, tasks.start, tasks.goal)
    shared: dict[str, Table] = {}

    def tabulate(options: OptionSet) -> Table:
        return tabulate_tasks(ENV, tasks, options, plan.config.gamma, round_to=8)

    for method in plan.methods:
        family, depth = plan.options_of(method, setting)
        with clock("tables"):
            options = found[family].rounds[-1].options if family in found else None
            if options is None:
                tables = tabulate(Primitives(ENV.num_actions))
            elif method == "random-options":
                key, lengths = key_for(seed, method), np.ravel(options.mean_length)
                tables = tabulate(random_options(key, options.up_to(depth), lengths))
            else:
                if family not in shared:
                    shared[family] = tabulate(options)
                tables = shared[family].up_to(depth)
            jax.block_until_ready(tables)
        yield method, Trial(key_for(seed, setting, role), tables, shortest)


def learn(
    batch: Sequence[Trial], learner: QLearning, budget: int
) -> list[tuple[Curves, q_learning.Result]]:
    """Learn every task of each trial from scratch, and score the greedy policies on the way."""
    steps = evaluation_steps(budget)
    keys, tables, shortest = zip(*batch, strict=True)
    scored = []
    for result, fewest in zip(
        q_learning.train_together(keys, tables, learner, steps), shortest, strict=True
    ):
        returns, length, terminated = result.curve
        solved = terminated & (length <= SOLVED_WITHIN * fewest[:, None])
        scored.append((Curves(steps, result.decisions, returns, length, solved), result))
    return scored


def _tasks(plan: Plan, setting: str, role: Role, seed: int, count: int) -> NavigationParams:
    tasks = plan.study.tasks(setting, role, seed, count)
    limit = np.full(count, plan.config.max_steps, np.int32)
    limited: NavigationParams = tasks.replace(max_steps_in_episode=limit)
    return limited
