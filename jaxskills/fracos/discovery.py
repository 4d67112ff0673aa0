"""The loop that learns the source tasks with level k to discover level k + 1."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxskills.agents import q_learning
from jaxskills.agents.evaluation import check_marks
from jaxskills.agents.trajectories import Trajectories, follow
from jaxskills.fracos.hierarchy import Hierarchy
from jaxskills.fracos.levels import Level, find_level, stack
from jaxskills.hyperparameters import Fracos, QLearning
from jaxskills.options import OptionSet, Primitives, tabulate_tasks
from jaxskills.timing import Stopwatch


class Round(NamedTuple):
    """One pass over the source tasks, and what came of it."""

    policies: NDArray[np.integer]  # [tasks, states] the greedy choice
    trajectories: Trajectories
    level: Level
    options: Hierarchy  # every level so far


def discover(
    key: jax.Array,
    env: Any,
    tasks: Any,
    *,
    depth: int = 3,
    budget: int = 20_000,
    success_return: float | None = None,
    settings: Fracos = Fracos(),
    learner: QLearning = QLearning(),
    gamma: float = 0.99,
) -> Hierarchy:
    """Discover a hierarchy of options on source tasks. An empty level gives a warning.

    Args:
        env: A numbered, deterministic world.
        tasks: Its params, with a leading axis.
        budget: The primitive steps that each task is learned for, at each level.
        success_return: The return that makes a trajectory worth clustering. By default, any that
            ends its task is.
    """
    arguments = depth, budget, success_return, settings, learner, gamma
    for number, (last,) in enumerate(rounds([key], env, [tasks], *arguments), start=1):
        if last.level.why_empty:
            warnings.warn(f"level {number} is empty: {last.level.why_empty}", stacklevel=2)
    return last.options


def rounds(
    keys: Sequence[jax.Array],
    env: Any,
    tasks: Sequence[Any],
    depth: int,
    budget: int,
    success_return: float | None,
    settings: Fracos,
    learner: QLearning,
    gamma: float,
    clock: Stopwatch | None = None,
) -> Iterator[list[Round]]:
    """Run a discovery for each key and its tasks, side by side, and yield each level's rounds."""
    settings.check_depth(depth)
    check_marks(budget)
    clock = clock or Stopwatch()
    sets: list[OptionSet] = [Primitives(env.num_actions)] * len(keys)
    found: list[list[Level]] = [[] for _ in keys]
    for number in range(depth):
        with clock("tables"):
            tables = [tabulate_tasks(env, *x, gamma, 8) for x in zip(tasks, sets, strict=True)]
            jax.block_until_ready(tables)
        with clock("source learning"):
            level_keys = [jax.random.fold_in(key, number) for key in keys]
            results = q_learning.train_together(level_keys, tables, learner, budget)
            episodes = [follow(t, r.policy) for t, r in zip(tables, results, strict=True)]
        done = []
        for table, result, trajectories, levels in zip(
            tables, results, episodes, found, strict=True
        ):
            with clock("clustering"):
                below = levels[-1].embedding if levels else None
                levels.append(find_level(trajectories, success_return, settings, below))
                options = stack(levels, depth, trajectories, env.num_actions, settings)
            columns = np.asarray(result.policy)[..., None]
            policies = np.take_along_axis(np.asarray(table.choices), columns, axis=2)
            done.append(Round(policies[..., 0], trajectories, levels[-1], options))
        sets = [x.options for x in done]
        yield done
