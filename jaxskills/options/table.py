"""The semi-MDP as a lookup table: a decision costs the same at any depth."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxskills.hardware import select, take
from jaxskills.options.executor import extend, nothing_yet
from jaxskills.options.smdp import Outcome, Situation, Transition


class Slot(NamedTuple):
    """One actor in a table."""

    state: jax.Array  # []
    time: jax.Array  # [] primitive steps into the episode


class Table(struct.PyTreeNode):
    """What every choice does from every state. Its arrays may have a leading axis of tasks.

    Column `c` is choice `c`, unless the table is packed: each state's available choices then
    stand to the left, in order, and masks and choices count columns. Either way the first
    columns are the primitive actions.
    """

    obs: Any  # [states, ...]
    choices: jax.Array  # [states, columns] the choice in each column
    available: jax.Array  # [states, columns]
    next_state: jax.Array  # [states, columns]
    outcome: Outcome  # [states, columns] when no time limit interferes
    path: jax.Array  # [states, columns, max_length] the primitive actions taken
    cut_at: jax.Array  # [states, columns] the steps taken when it was first cut short, or 0
    levels: jax.Array  # [choices] 0 for primitive actions
    markov: jax.Array  # [choices] see `OptionSet.markov`
    start: jax.Array  # []
    max_steps: jax.Array  # []
    gamma: jax.Array  # []

    @jax.jit
    def up_to(self, depth: int) -> Self:
        """The table without the options above level `depth`."""
        kept = self.levels <= depth
        in_columns = jnp.take_along_axis(kept[..., None, :], self.choices, axis=-1)
        return self.replace(available=self.available & in_columns, levels=self.levels * kept)

    def columns(self) -> tuple[jax.Array, jax.Array]:
        return self.choices, self.available

    def reset(self, key: jax.Array) -> Slot:
        return Slot(self.start, jnp.int32(0))

    def situation(self, slot: Slot) -> Situation:
        obs = jax.tree.map(lambda x: take(x, slot.state), self.obs)
        return Situation(obs, slot.state, take(self.available, slot.state))

    def choosing(self, slot: Slot) -> jax.Array:
        return jnp.bool_(True)

    def tick(self, key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
        # Ticks are mapped over actors, and a mapped `cond` would copy the table for each.
        return self._decide(slot, choice, lambda test, yes, no: select(test, yes(), no()))

    def decide(self, key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
        return self._decide(slot, choice, lax.cond)

    def is_early(self, slot: Slot) -> jax.Array:
        """Whether the time limit is too far off for any choice to reach it."""
        return slot.time < self.max_steps - self.path.shape[-1]

    def early_decider(self) -> Callable[..., tuple[Slot, Transition]]:
        """`decide` for slots that are early, to run in a kernel, where each array has a cost.

        It needs no branch, and what a learner reads of an entry lies side by side in one array.
        """
        reward, _, discount, length, terminated, _ = self.outcome
        parts = self.next_state, reward, discount, 2 * length + terminated
        words = jnp.stack([x.view(jnp.int32) for x in parts], axis=-1)

        def decide(key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
            state, reward, discount, both = (
                take(words, slot.state, choice, i).view(x.dtype) for i, x in enumerate(parts)
            )
            outcome = self.entry(slot.state, choice)[1]._replace(
                reward=reward, discount=discount, length=both >> 1, terminated=both & 1 == 1
            )
            return self._arrive(slot, choice, (state, outcome), jnp.bool_(False))

        return decide

    def _decide(self, slot: Slot, choice: jax.Array, branch: Any) -> tuple[Slot, Transition]:
        whole = self.entry(slot.state, choice)
        left = self.max_steps - slot.time
        truncated = whole[1].length >= left
        ran = branch(truncated, lambda: self._first_steps(slot.state, choice, left), lambda: whole)
        return self._arrive(slot, choice, ran, truncated)

    def _arrive(
        self, slot: Slot, choice: jax.Array, ran: tuple[jax.Array, Outcome], truncated: jax.Array
    ) -> tuple[Slot, Transition]:
        state, outcome = ran
        reached = Slot(state, slot.time + outcome.length)
        transition = Transition(
            before=self.situation(slot),
            choice=jnp.asarray(choice, jnp.int32),
            outcome=outcome,
            after=self.situation(reached),
            truncated=truncated,
            valid=jnp.bool_(True),
        )
        ended = outcome.terminated | truncated
        return Slot(jnp.where(ended, self.start, state), reached.time * ~ended), transition

    def entry(self, state: jax.Array, column: jax.Array) -> tuple[jax.Array, Outcome]:
        entry: tuple[jax.Array, Outcome]
        entry = jax.tree.map(lambda x: take(x, state, column), (self.next_state, self.outcome))
        return entry

    def _first_steps(
        self, start: jax.Array, column: jax.Array, steps: jax.Array
    ) -> tuple[jax.Array, Outcome]:
        """Replay an entry's path as far as the time limit lets it run."""

        def step(carry: tuple[jax.Array, Outcome]) -> tuple[jax.Array, Outcome]:
            state, so_far = carry
            state, one = self.entry(state, take(self.path, start, column, so_far.length))
            return state, extend(so_far, one.raw_reward, one.terminated, self.gamma)

        # `tick` runs this for every slot, also those with plenty of time left.
        steps = jnp.where(steps <= take(self.outcome.length, start, column), steps, 0)
        state, outcome = lax.while_loop(lambda c: c[1].length < steps, step, (start, nothing_yet()))
        cut_at = take(self.cut_at, start, column)
        return state, outcome._replace(cut_short=(cut_at > 0) & (cut_at < steps))
