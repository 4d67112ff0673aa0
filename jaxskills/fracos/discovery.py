"""The loop that discovers level k + 1 from episodes that use level k."""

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
from jaxskills.fracos.parsing import parse
from jaxskills.hyperparameters import Fracos, QLearning
from jaxskills.options import OptionSet, Primitives, tabulate_tasks
from jaxskills.timing import Stopwatch


class Solved(NamedTuple):
    """One pass over the source tasks, or the first pass with its episodes rewritten."""

    policies: NDArray[np.integer]  # [tasks, states] the greedy choice
    trajectories: Trajectories  # each task's greedy episode
    # In the pass without options: each distinct (state, action, next state) that was learned from.
    transitions: NDArray[np.integer] | None


class Round(NamedTuple):
    """A pass, and what came of it."""

    solved: Solved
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
        env: A numbered, deterministic world. For any other, see `discover_from`.
        tasks: Its params, with a leading axis.
        budget: The primitive steps that each task is learned for, in each pass.
        success_return: The return that makes a trajectory worth clustering. By default, any that
            ends its task is.
    """
    arguments = depth, budget, success_return, settings, learner, gamma
    for number, (last,) in enumerate(rounds([key], env, [tasks], *arguments), start=1):
        if last.level.why_empty:
            warnings.warn(f"level {number} is empty: {last.level.why_empty}", stacklevel=2)
    return last.options


def discover_from(
    trajectories: Trajectories,
    *,
    depth: int = 3,
    num_actions: int | None = None,
    success_return: float | None = None,
    settings: Fracos = Fracos(),
) -> Hierarchy:
    """Discover a hierarchy from recorded episodes alone. An empty level gives a warning.

    Each level above the first comes from the same episodes, rewritten with the options so far.

    Args:
        trajectories: Of primitive actions.
        num_actions: The world's. By default the trajectories' own, or else their highest plus one.
        success_return: The return that makes an episode worth clustering, in place of `success`.
    """
    settings.check_depth(depth)
    needed = int(trajectories.choice.max(initial=0)) + 1
    num_actions = num_actions or trajectories.num_actions or needed
    if needed > num_actions or (trajectories.length != 1).any():
        raise ValueError(f"the trajectories must be of the world's {num_actions} primitive actions")
    levels: list[Level] = []
    parsed = trajectories
    for number in range(1, depth + 1):
        levels = _grow(levels, parsed, success_return, settings)
        options = stack(levels, depth, trajectories, num_actions, settings)
        if levels[-1].why_empty:  # and so would be all above it
            warnings.warn(f"level {number} is empty: {levels[-1].why_empty}", stacklevel=2)
            break
        if number < depth:
            parsed = parse(options, trajectories)
    return options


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
    known: Sequence[Sequence[Solved]] = ((),),
) -> Iterator[list[Round]]:
    """Run a discovery for each key and its tasks, side by side, and yield each level's rounds.

    `known` holds, for each key, any first passes that need not be made again.
    """
    settings.check_depth(depth)
    check_marks(budget)
    clock = clock or Stopwatch()
    sets: list[OptionSet] = [Primitives(env.num_actions)] * len(keys)
    found: list[list[Round]] = [[] for _ in keys]
    for number in range(depth):
        if number < min(map(len, known)):
            passes = [x[number] for x in known]
        elif settings.relearn or not number:
            passes = solve(keys, env, tasks, sets, number, budget, learner, gamma, clock)
        else:
            with clock("rewriting"):
                passes = [
                    Solved(x.solved.policies, parse(options, x.solved.trajectories), None)
                    for (x, *_), options in zip(found, sets, strict=True)
                ]
        for solved, below in zip(passes, found, strict=True):
            with clock("clustering"):
                levels = [x.level for x in below]
                grown = _grow(levels, solved.trajectories, success_return, settings)
                options = stack(grown, depth, solved.trajectories, env.num_actions, settings)
            below.append(Round(solved, grown[-1], options))
        sets = [x[-1].options for x in found]
        yield [x[-1] for x in found]


def _grow(
    levels: list[Level], episodes: Trajectories, success_return: float | None, settings: Fracos
) -> list[Level]:
    below = levels[-1].embedding if levels else None
    return [*levels, find_level(episodes, success_return, settings, below)]


def solve(
    keys: Sequence[jax.Array],
    env: Any,
    tasks: Sequence[Any],
    sets: Sequence[OptionSet],
    number: int,
    budget: int,
    learner: QLearning,
    gamma: float,
    clock: Stopwatch,
) -> list[Solved]:
    """Pass `number`, from 0: learn each key's tasks with its set."""
    with clock("tables"):
        tables = [tabulate_tasks(env, *x, gamma, 8) for x in zip(tasks, sets, strict=True)]
        jax.block_until_ready(tables)
    with clock("source learning"):
        level_keys = [jax.random.fold_in(key, number) for key in keys]
        results = q_learning.train_together(level_keys, tables, learner, budget)
        return [
            Solved(
                np.take_along_axis(
                    np.asarray(table.choices), np.asarray(result.policy)[..., None], 2
                )[..., 0],
                follow(table, result.policy),
                None if number else _transitions(np.asarray(table.next_state), result.visits),
            )
            for table, result in zip(tables, results, strict=True)
        ]


def _transitions(next_state: NDArray[np.integer], visits: Any) -> NDArray[np.integer]:
    taken, shape = np.nonzero(visits), (*next_state.shape[1:], next_state.shape[1])
    distinct = np.unique(np.ravel_multi_index((*taken[1:], next_state[taken]), shape))
    return np.column_stack(np.unravel_index(distinct, shape)).astype(np.int32)
