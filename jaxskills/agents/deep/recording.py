"""An agent's episodes, as the decisions that made them."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from envs_jax.batch import World
from jaxskills.agents.deep.acting import Actors, Agent
from jaxskills.agents.deep.learning import generator
from jaxskills.agents.trajectories import Trajectories


def record(
    key: jax.Array, world: World, agent: Agent, slots: int, ticks: int, rollouts: int
) -> tuple[Trajectories, NDArray[Any]]:
    """The episodes that end within the rollouts, and the observations of all decisions.

    The trajectories' `state` is a row of those, and their `obs` is empty: frames are kept once.
    """
    actors = Actors(key, world(int(generator(key).integers(2**31)), slots), agent)
    room, parts, kept = actors.empty(agent, ticks), [], 0
    # Memory that is never written, for ticks inside options, is never taken.
    obs = np.empty((rollouts * ticks * slots, *actors.obs.shape[1:]), actors.obs.dtype)
    for _ in range(rollouts):
        room, seen = actors.roll(agent, room)
        steps = room.steps  # copied from, since the next rollout takes its memory
        valid, choice, length = map(np.array, (steps.valid, steps.choice, steps.outcome.length))
        obs[kept : kept + valid.sum()] = np.asarray(steps.before.obs)[valid]
        parts.append((valid, choice, length, *seen))
        kept += valid.sum()
    # From here on [slots, ticks], so that an episode's steps are adjacent.
    by_tick = [np.concatenate(field) for field in zip(*parts, strict=True)]
    row = (np.cumsum(by_tick[0]) - 1).reshape(by_tick[0].shape).T
    valid, choice, length, action, reward, terminated, truncated = (x.T for x in by_tick)
    ended = terminated | truncated
    whole = np.logical_or.accumulate(ended[:, ::-1], axis=1)[:, ::-1]
    episode = np.cumsum(ended).reshape(ended.shape) - ended
    decided = valid & whole
    trajectories = Trajectories(
        episode=episode[decided],
        state=row[decided],
        obs=np.zeros((decided.sum(), 0), np.float32),
        choice=choice[decided],
        length=length[decided],
        actions=action[whole],
        returns=np.bincount(episode[whole], reward[whole], ended.sum()).astype(float),
        terminated=terminated[ended],
        num_actions=actors.batch.num_actions,
    )
    return trajectories, obs[:kept]
