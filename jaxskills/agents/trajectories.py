"""Episodes as the decisions that made them: what discovery learns from."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import NDArray

from jaxskills.options import Situation, Table, register, rollout, start_actors


@register("agents/trajectories", version=2, upgrades={1: dict})  # which lacked the optional fields
class Trajectories(struct.PyTreeNode):
    """Episodes, laid end to end."""

    episode: NDArray[np.integer]  # [decisions] rising from 0
    state: NDArray[np.integer]  # [decisions] the number of the state where each was made
    obs: NDArray[np.floating]  # [decisions, ...] and its observation
    choice: NDArray[np.integer]  # [decisions]
    length: NDArray[np.integer]  # [decisions] in primitive steps
    actions: NDArray[np.integer]  # [length.sum()] the primitive actions
    returns: NDArray[np.floating]  # [episodes] not discounted; NaN where unknown
    terminated: NDArray[np.bool_]  # [episodes]
    task: NDArray[np.integer] | None = None  # [episodes] from 0; by default each is its own
    success: NDArray[np.bool_] | None = None  # [episodes] by default, those that end their task
    num_actions: int | None = struct.field(pytree_node=False, default=None)  # of their world

    @property
    def tasks(self) -> NDArray[np.integer]:
        """The task of each episode."""
        return np.arange(len(self.terminated)) if self.task is None else self.task

    def successful(self, threshold: float | None) -> NDArray[np.bool_]:
        """The episodes that return at least `threshold` or, without one, that succeeded."""
        if threshold is None:
            return self.terminated if self.success is None else self.success
        if np.isnan(self.returns).any():
            raise ValueError("a successful return is given, but the trajectories have no rewards")
        # Sums in float32 fall a little short: 31 steps must count as a return of 0.97.
        return np.asarray(self.returns >= threshold - 1e-5 * abs(threshold))

    def judged(self) -> Self:
        """With `success` set, if it is not: in an unknown world, ending a task may be failing it.

        An episode then succeeds if its return is at least its task's mean or, without tasks, the
        mean of all. Without rewards, every episode does.
        """
        if self.success is not None:
            return self
        task = np.zeros(len(self.returns), int) if self.task is None else self.task
        mean = (np.bincount(task, self.returns) / np.bincount(task))[task]
        return self.replace(success=~(self.returns < mean - 1e-5 * np.abs(mean)))

    def only(self, episodes: NDArray[np.bool_]) -> Self:
        """The chosen episodes, and their tasks, numbered again from 0."""
        kept = episodes[self.episode]
        return self.replace(
            **{x: getattr(self, x)[kept] for x in ("state", "obs", "choice", "length")},
            episode=(np.cumsum(episodes) - 1)[self.episode[kept]],
            actions=self.actions[np.repeat(kept, self.length)],
            returns=self.returns[episodes],
            terminated=self.terminated[episodes],
            task=None
            if self.task is None
            else np.unique(self.task[episodes], return_inverse=True)[1],
            success=None if self.success is None else self.success[episodes],
        )


def concatenate(parts: Sequence[Trajectories]) -> Trajectories:
    """Several tasks' trajectories as one. A part without tasks counts as one task."""
    if not parts or len(shapes := {part.obs.shape[1:] for part in parts}) > 1:
        raise ValueError(
            f"the observations have different shapes: {sorted(shapes)}"
            if parts
            else "there are no trajectories"
        )
    tasks = [np.zeros(len(x.terminated), int) if x.task is None else x.task for x in parts]

    def numbered(labels: list[NDArray[np.integer]]) -> NDArray[np.integer]:
        firsts = np.cumsum([0, *(x.max(initial=-1) + 1 for x in labels)])
        return np.concatenate([x + first for x, first in zip(labels, firsts, strict=False)])

    plain = "state", "obs", "choice", "length", "actions", "returns", "terminated"
    return Trajectories(
        **{name: np.concatenate([getattr(x, name) for x in parts]) for name in plain},
        episode=numbered([x.episode for x in parts]),
        task=numbered(tasks),
        success=np.concatenate([x.successful(None) for x in parts]),
        num_actions=max(x.num_actions or 0 for x in parts) or None,
    )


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
