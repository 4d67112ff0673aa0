"""Evaluating a greedy policy, and the steps at which to do so."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxskills.hyperparameters import MAX_STEPS
from jaxskills.options import SemiMDP, Situation


class Evaluation(NamedTuple):
    """One episode of the greedy policy."""

    episode_return: jax.Array  # [] not discounted
    length: jax.Array  # [] primitive steps
    terminated: jax.Array  # [] it ended the task, rather than ran out of time


def evaluate(key: jax.Array, smdp: SemiMDP, policy: Callable[[Situation], jax.Array]) -> Evaluation:
    """Run one episode of a deterministic policy."""

    def decide(carry: tuple[Any, Evaluation, jax.Array]) -> tuple[Any, Evaluation, jax.Array]:
        slot, (total, length, _), _ = carry
        column = policy(smdp.situation(slot))
        slot, last = smdp.decide(jax.random.fold_in(key, length + 1), slot, column)
        outcome = last.outcome
        so_far = Evaluation(total + outcome.raw_reward, length + outcome.length, outcome.terminated)
        return slot, so_far, last.ended

    false = jnp.bool_(False)
    start = smdp.reset(jax.random.fold_in(key, 0)), Evaluation(jnp.float32(0), jnp.int32(0), false)
    return lax.while_loop(lambda carry: ~carry[2], decide, (*start, false))[1]


def check_marks(evaluate_at: Any) -> Any:
    """The steps to evaluate at as an array, refused unless they rise to a valid budget."""
    if not isinstance(evaluate_at, jax.core.Tracer):
        evaluate_at = np.atleast_1d(evaluate_at)
        if evaluate_at.size == 0 or not 1 <= evaluate_at[-1] <= MAX_STEPS:
            raise ValueError(f"the budget must be from 1 to {MAX_STEPS:,} steps, not {evaluate_at}")
        if (np.diff(evaluate_at) < 0).any():
            raise ValueError(f"the steps to evaluate at must rise, and {evaluate_at} do not")
    return evaluate_at.astype(np.int32).reshape(-1)
