"""Temporally extended epsilon-greedy exploration (Dabney, Ostrovski and Barreto 2021)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxskills.agents.settings import register_settings
from jaxskills.hardware import random_bits, take
from jaxskills.hyperparameters import EzPPO
from jaxskills.options import SemiMDP, Situation, Transition

register_settings(EzPPO)

LONGEST = 10_000  # the paper's cap on a duration


class Slot(NamedTuple):
    inner: Any
    action: jax.Array  # [] being repeated
    left: jax.Array  # [] how many more times
    luck: jax.Array  # [] random bits


class EzGreedy(struct.PyTreeNode):
    """A semi-MDP that now and then overrules the learner, and repeats a random action.

    Each transition names the action really taken, so any learner learns from it as its own.
    Evaluations use `plain`.
    """

    plain: SemiMDP
    epsilon: Any  # [] the chance to start a repetition, at each step outside one
    durations: Any  # [2 ** 16] equally likely
    num_actions: int = struct.field(pytree_node=False)

    @property
    def levels(self) -> jax.Array:
        return self.plain.levels

    def columns(self) -> tuple[jax.Array, jax.Array]:
        return self.plain.columns()

    def reset(self, key: jax.Array) -> Slot:
        luck = jax.random.key_data(jax.random.fold_in(key, 1))[0]
        return Slot(self.plain.reset(key), jnp.int32(0), jnp.int32(0), luck)

    def situation(self, slot: Slot) -> Situation:
        return self.plain.situation(slot.inner)

    def choosing(self, slot: Slot) -> jax.Array:
        return self.plain.choosing(slot.inner)

    def tick(self, key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
        return self._overrule(self.plain.tick, key, slot, choice)

    def decide(self, key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
        return self._overrule(self.plain.decide, key, slot, choice)

    def _overrule(
        self, step: Callable[..., Any], key: jax.Array, slot: Slot, choice: jax.Array
    ) -> tuple[Slot, Transition]:
        whether, what = random_bits(slot.luck, 0), random_bits(slot.luck, 1)
        free = (slot.left == 0) & self.choosing(slot)
        starts = free & (jnp.float32(whether >> 8) < self.epsilon * 2**24)
        action = jnp.where(starts, jnp.int32((what >> 16) * self.num_actions >> 16), slot.action)
        left = jnp.where(starts, take(self.durations, what & 0xFFFF), slot.left)
        inner, last = step(key, slot.inner, jnp.where(left > 0, action, choice))
        left = jnp.maximum(left - 1, 0) * ~last.ended
        return Slot(inner, action, left, slot.luck + np.uint32(2 * 0x9E3779B9 % 2**32)), last


def ez_greedy(smdp: SemiMDP, num_actions: int, epsilon: Any = 0.01, mu: float = 2.0) -> EzGreedy:
    """`smdp` with repetitions whose duration `n` has a chance in proportion to `n ** -mu`."""
    weights = np.cumsum(np.arange(1.0, LONGEST + 1) ** -mu)
    durations = 1 + np.searchsorted(weights / weights[-1], (np.arange(2**16) + 0.5) / 2**16)
    return EzGreedy(smdp, np.float32(epsilon), durations.astype(np.int32), num_actions)
