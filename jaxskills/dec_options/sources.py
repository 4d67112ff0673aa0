"""Training the source policies that options are cut from."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxskills.agents import ppo
from jaxskills.agents.training import train_each
from jaxskills.agents.trajectories import Trajectories, follow_scores
from jaxskills.dec_options.network import Network, from_flax
from jaxskills.hyperparameters import PPO
from jaxskills.options import Table

ATTEMPTS = 8
EVALUATIONS = 30
PATIENCE = 3
SOURCE_LEARNER = PPO(actors=16, ticks=16, policy_layers=(6,), learning_rate=0.003, anneal=False)


class Source(NamedTuple):
    """What came of one source task. Without a policy, no attempt solved it."""

    policy: Network | None
    trajectories: Trajectories | None  # the policy's greedy episode
    attempts: int
    steps: int  # primitive, over all attempts


def evaluations(budget: int) -> np.ndarray:
    """The steps at which a run on a source task is evaluated."""
    return np.linspace(0, budget, EVALUATIONS + 1)[1:].round()


def solve(
    keys: Sequence[jax.Array],
    tables: Sequence[Table],
    learner: PPO = SOURCE_LEARNER,
    budget: int = 600_000,
    patience: int = PATIENCE,
) -> list[Source]:
    """Train a policy on each table of primitive actions, and again where one fails to end its task.

    An attempt stops at `budget`, or once its greedy return has levelled off for `patience` of its
    30 evaluations. It gives the policy of its best evaluation.
    """
    marks = evaluations(budget)
    sources = [Source(None, None, 0, 0)] * len(tables)
    for attempt in range(ATTEMPTS):
        unsolved = [i for i, source in enumerate(sources) if source.policy is None]
        runs = [
            (jax.random.fold_in(keys[i], attempt), tables[i], learner, marks, patience)
            for i in unsolved
        ]
        results = train_each(ppo.train, runs)
        for i, result in zip(unsolved, results, strict=True):
            policy = from_flax(result.best_params)
            episode = follow_scores(tables[i], policy.scores_of(tables[i].obs))
            failed = Source(None, None, attempt + 1, sources[i].steps + int(result.steps))
            solved = failed._replace(policy=policy, trajectories=episode)
            sources[i] = solved if episode.terminated[0] else failed
    return sources
