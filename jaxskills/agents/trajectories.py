"""Episodes as the decisions that made them: what discovery learns from."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import NDArray

from jaxskills.options import Situation, Table, register, rollout, start_actors


@register("agents/trajectories")
class Trajectories(struct.PyTreeNode):
    """One episode for each task, laid end to end."""

    episode: NDArray[np.integer]  # [decisions] rising from 0
    state: NDArray[np.integer]  # [decisions] the number of the state where each was made
    obs: NDArray[np.floating]  # [decisions, ...] and its observation
    choice: NDArray[np.integer]  # [decisions]
    length: NDArray[np.integer]  # [decisions] in primitive steps
    actions: NDArray[np.integer]  # [length.sum()] the primitive actions
    returns: NDArray[np.floating]  # [episodes] not discounted
    terminated: NDArray[np.bool_]  # [episodes]

    def successful(self, threshold: float | None) -> NDArray[np.bool_]:
        """The episodes that return at least `threshold` or, without one, that end their task."""
        if threshold is None:
            return self.terminated
        # Sums in float32 fall a little short: 31 steps must count as a return of 0.97.
        return np.asarray(self.returns >= threshold - 1e-5 * abs(threshold))


def follow(tables: Table, policies: Any) -> Trajectories:
    """Run each task's policy, [tasks, states] columns, for one episode."""
    ticks = int(np.max(np.asarray(tables.max_steps)))
    walked = jax.device_get(_walk(tables, policies, ticks))
    state, column, length, reward, terminated, truncated = walked
    last = (terminated | truncated).argmax(axis=1)
    kept = np.arange(ticks) <= last[:, None]
    task, state, column, length = np.nonzero(kept)[0], state[kept], column[kept], length[kept]
    paths = np.asarray(tables.path)[task, state, column]
    return Trajectories(
        episode=task,
        state=state,
        obs=np.asarray(tables.obs)[task, state],
        choice=np.asarray(tables.choices)[task, state, column],
        length=length,
        actions=paths[np.arange(paths.shape[1]) < length[:, None]],
        returns=reward.sum(axis=1, where=kept, dtype=np.float64),
        terminated=terminated[np.arange(len(last)), last],
    )


def follow_scores(table: Table, scores: jax.Array) -> Trajectories:
    """One task's episode under the best available of `scores`, [states, columns]."""
    policy = np.where(table.available, scores, -np.inf).argmax(axis=1)
    return follow(jax.tree.map(lambda x: np.asarray(x)[None], table), policy[None])


@jax.jit(static_argnames="ticks")
def _walk(tables: Table, policies: jax.Array, ticks: int) -> tuple[jax.Array, ...]:
    def walk(table: Table, policy: jax.Array) -> tuple[jax.Array, ...]:
        def choose(key: jax.Array, situation: Situation) -> tuple[jax.Array, None]:
            return policy[situation.index], None

        key = jax.random.key(0)  # nothing here is random
        _, steps, _ = rollout(key, table, choose, start_actors(key, table, 1, None), ticks)
        outcome = steps.outcome
        fields = steps.before.index, steps.choice, outcome.length, outcome.raw_reward
        return tuple(jnp.squeeze(x, 1) for x in (*fields, outcome.terminated, steps.truncated))

    return jax.vmap(walk)(tables, policies)
