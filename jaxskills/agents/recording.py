"""Recording a policy's episodes in any world, for discovery to learn from."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxskills.agents.networks import flat
from jaxskills.agents.trajectories import Trajectories
from jaxskills.hyperparameters import check_data_size
from jaxskills.options import Executor, Primitives, Situation, rollout, start_actors

_ACTORS, _TICKS = 16, 128


def record(
    key: jax.Array,
    env: Any,
    params: Any,
    policy: Callable[[jax.Array], jax.Array] | None,
    episodes: int = 20,
    temperature: float = 0.0,
) -> Trajectories:
    """Whole episodes of primitive actions.

    Args:
        policy: From a flat observation, each action's score. None acts at random.
        temperature: At 0 the best action is taken, and at 1 the scores are logits.
    """
    if episodes < 1:
        raise ValueError(f"episodes must be at least 1, not {episodes}")
    smdp, count = Executor(env, params, Primitives(env.num_actions)), min(episodes, _ACTORS)

    def choose(key: jax.Array, situation: Situation) -> tuple[jax.Array, None]:
        noise = jax.random.gumbel(key, situation.mask.shape)
        scores = noise if policy is None else policy(flat(situation.obs)) + temperature * noise
        return scores.argmax(), None

    @jax.jit
    def more(key: jax.Array, actors: Any) -> tuple[Any, Any]:
        actors, steps, _ = rollout(key, smdp, choose, actors, _TICKS)
        facts = steps.outcome.raw_reward, steps.outcome.terminated, steps.truncated
        return actors, (steps.before.obs, steps.before.index, steps.choice, *facts)

    # Each actor gives a fixed share: taking the first episodes to end would favour short ones.
    share, ended = np.bincount(np.arange(episodes) % count), np.zeros(count, int)
    actors = jax.jit(lambda key: start_actors(key, smdp, count, None))(jax.random.fold_in(key, 0))
    parts: list[Any] = []
    while (ended < share).any():
        actors, part = more(jax.random.fold_in(key, len(parts) + 1), actors)
        parts.append(jax.device_get(part))
        ended += (parts[-1][-2] | parts[-1][-1]).sum(axis=0)
        check_data_size(len(parts) * _TICKS * count // 2, parts[-1][0][0, 0].size)
    # From here on [actors, ticks], so that an episode's steps are adjacent.
    columns = [np.concatenate(x).swapaxes(0, 1) for x in zip(*parts, strict=True)]
    ends = columns[-2] | columns[-1]
    kept = np.cumsum(ends, axis=1) - ends < share[:, None]
    obs, state, choice, reward, terminated, _, ends = (x[kept] for x in (*columns, ends))
    episode = np.cumsum(ends) - ends
    fields = episode, state, obs.astype(np.float32), choice, np.ones_like(choice), choice
    returns: Any = np.bincount(episode, reward)
    return Trajectories(*fields, returns, terminated[ends], num_actions=env.num_actions).judged()
