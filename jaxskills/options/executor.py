"""Call-and-return execution, one primitive step at a time.

`begin` and `advance` are the whole rule and touch no environment: whoever steps the world takes
`Run.action` and reports back. `Executor` does so with a gymnax environment, and `tabulate` with
a table of primitive steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.typing import ArrayLike

from jaxskills.hardware import select
from jaxskills.options import observations
from jaxskills.options.contract import (
    Cursor,
    OptionSet,
    View,
    check_fits,
    choice_levels,
    choice_mask,
    count_states,
)
from jaxskills.options.smdp import Outcome, Situation, Transition


class Run(NamedTuple):
    """A choice being carried out."""

    choice: jax.Array  # []
    is_option: jax.Array  # [] false for a single primitive action
    cursor: Cursor
    action: jax.Array  # [] the primitive action to take next
    outcome: Outcome  # so far
    done: jax.Array  # []


def nothing_yet() -> Outcome:
    """The outcome of no steps."""
    zero, false = jnp.float32(0), jnp.bool_(False)
    return Outcome(zero, zero, jnp.float32(1), jnp.int32(0), false, false)


def extend(outcome: Outcome, reward: jax.Array, terminated: jax.Array, gamma: ArrayLike) -> Outcome:
    """The outcome after one more primitive step."""
    reward = jnp.asarray(reward, jnp.float32)
    return outcome._replace(
        reward=outcome.reward + outcome.discount * reward,
        raw_reward=outcome.raw_reward + reward,
        discount=outcome.discount * jnp.asarray(gamma, jnp.float32),
        length=outcome.length + 1,
        terminated=jnp.asarray(terminated, bool),
    )


def begin(options: OptionSet, view: View, choice: jax.Array, key: jax.Array) -> Run:
    """Start a choice. An unavailable option becomes the primitive `choice % num_actions`."""
    choice = jnp.asarray(choice, jnp.int32)
    is_option = (choice >= options.num_actions) & choice_mask(options, view)[choice]
    move = options.act(view, options.begin(jnp.maximum(choice - options.num_actions, 0)), key)
    action = jnp.where(is_option, move.action, choice % options.num_actions).astype(jnp.int32)
    return Run(choice, is_option, move.cursor, action, nothing_yet(), jnp.bool_(False))


def advance(
    options: OptionSet, run: Run, outcome: Outcome, truncated: ArrayLike, view: View, key: jax.Array
) -> Run:
    """Go on after `run.action`, which has made the `outcome` and reached the state of `view`."""
    move = options.act(view, run.cursor, key)
    goes_on = run.is_option & ~(outcome.terminated | truncated)
    return run._replace(
        cursor=move.cursor,
        action=jnp.asarray(move.action, jnp.int32),
        outcome=outcome._replace(cut_short=outcome.cut_short | (goes_on & move.cut_short)),
        done=~goes_on | move.stop | (outcome.length >= options.max_length),
    )


class Slot(NamedTuple):
    """One actor in the executor."""

    state: Any  # the environment's
    view: View  # of that state
    situation: Situation  # where `run` began, or this state once it is done
    run: Run


class Executor(struct.PyTreeNode):
    """The semi-MDP of any gymnax environment with discrete actions, stochastic or not."""

    env: Any = struct.field(pytree_node=False)
    params: Any
    options: OptionSet
    gamma: ArrayLike = 0.99

    def columns(self) -> tuple[jax.Array, jax.Array]:
        states = count_states(self.env, self.params)
        if states is None:
            raise ValueError(
                f"a tabular learner needs numbered states, and {self.env.name} has none"
            )

        def mask(index: jax.Array) -> jax.Array:
            if not hasattr(self.env, "state_at"):
                return self._look(index, None)[1].mask
            state = self.env.state_at(index, self.params)
            obs = self.env.observe(jax.random.key(0), state, None, self.params)
            return self._look(obs, state)[1].mask

        masks = jax.vmap(mask)(jnp.arange(states))
        return jnp.broadcast_to(jnp.arange(masks.shape[1]), masks.shape), masks

    @property
    def levels(self) -> jax.Array:
        return choice_levels(self.options)

    def reset(self, key: jax.Array) -> Slot:
        check_fits(self.options, self.env, self.params)
        return self._begin(key, *self.env.reset_env(key, self.params))

    def situation(self, slot: Slot) -> Situation:
        return slot.situation

    def choosing(self, slot: Slot) -> jax.Array:
        return slot.run.done

    def tick(self, key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
        step_key, reset_key = jax.random.split(key)
        return self.restart(reset_key, *self.step(step_key, slot, choice))

    def decide(self, key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
        run_key, reset_key = jax.random.split(key)
        slot, last = self.finish(run_key, slot, choice)
        if not jax.tree.leaves(slot.view):
            return self.restart(reset_key, slot, last)
        # A branch is dear, but less so than a view of the first state after every decision.
        return lax.cond(last.ended, lambda: self._next_episode(reset_key, slot), lambda: slot), last

    def finish(self, key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
        """Like `decide`, but the slot stays in the last state of an episode that ends."""

        def step(carry: tuple[Slot, Transition]) -> tuple[Slot, Transition]:
            return self.step(jax.random.fold_in(key, carry[1].outcome.length), carry[0], choice)

        first = self.step(jax.random.fold_in(key, 0), slot, choice)
        return lax.while_loop(lambda carry: ~carry[1].valid, step, first)

    def step(self, key: jax.Array, slot: Slot, choice: jax.Array) -> tuple[Slot, Transition]:
        """Like `tick`, but the slot stays in the last state of an episode that ends."""
        begin_key, step_key, act_key = jax.random.split(key, 3)
        run = select(slot.run.done, begin(self.options, slot.view, choice, begin_key), slot.run)
        obs, state, reward, terminated, _ = self.env.step_env(
            step_key, slot.state, run.action, self.params
        )
        truncated = jnp.asarray(self.env.is_truncated(state, self.params))
        view, after = self._look(obs, state)
        outcome = extend(run.outcome, reward, terminated, self.gamma)
        run = advance(self.options, run, outcome, truncated, view, act_key)
        transition = Transition(slot.situation, run.choice, run.outcome, after, truncated, run.done)
        return Slot(state, view, select(run.done, after, slot.situation), run), transition

    def restart(self, key: jax.Array, slot: Slot, last: Transition) -> tuple[Slot, Transition]:
        """Begin a new episode if `last` ended one."""
        return select(last.ended, self._next_episode(key, slot), slot), last

    def _next_episode(self, key: jax.Array, slot: Slot) -> Slot:
        # A world on the host cannot be reset just in case, so it resets itself.
        if hasattr(self.env, "next_episode"):
            return self._begin(key, *self.env.next_episode(slot.state))
        return self._begin(key, *self.env.reset_env(key, self.params))

    def _begin(self, key: jax.Array, obs: Any, state: Any) -> Slot:
        # A loop needs one type throughout, and many worlds reset with other types than they step.
        stepped = jax.eval_shape(self.env.step_env, key, state, jnp.int32(0), self.params)[:2]
        obs, state = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), (obs, state), stepped)
        view, situation = self._look(obs, state)
        idle = begin(self.options, view, jnp.int32(0), key)._replace(done=jnp.bool_(True))
        return Slot(state, view, situation, idle)

    def _look(self, obs: Any, state: Any) -> tuple[View, Situation]:
        if hasattr(self.env, "state_at"):
            index = self.env.state_index(state, self.params)
        else:
            index = obs if observations.count(self.env, self.params) else -1
        obs, index = observations.encode(obs, self.env, self.params), jnp.int32(index)
        view = self.options.view(obs, index)
        return view, Situation(obs, index, choice_mask(self.options, view))
