"""Stepping a batch of slots, each on every tick, whether it is choosing or inside an option."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import NDArray

from envs_jax.batch import Batch, Step
from jaxskills import hardware
from jaxskills.agents.deep.network import Network
from jaxskills.agents.deep.policy import Picks, Policy
from jaxskills.agents.evaluation import Evaluation
from jaxskills.options import OptionSet, Situation, Transition, executor
from jaxskills.options.contract import choice_mask


class Agent(struct.PyTreeNode):
    """A policy over primitive actions and frozen options."""

    network: Network  # one with no encoder reads the features of the options' own
    options: OptionSet
    policy: Policy = struct.field(pytree_node=False, default=Policy())

    @property
    def borrows_encoder(self) -> bool:
        return self.network.kind == "none"


class Made(NamedTuple):
    """A decision, as it was when it was made."""

    situation: Situation  # whose `obs` is the network's input
    picks: Picks
    value: jax.Array


class Rollout(NamedTuple):
    """[ticks, slots]. A decision appears, `valid`, on the tick where it ends."""

    steps: Transition  # with no `after`
    picks: Picks
    value: jax.Array
    next_value: jax.Array


class Seen(NamedTuple):
    """A rollout's primitive steps, on the host, [ticks, slots]."""

    action: NDArray[np.integer]
    reward: NDArray[np.floating]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]


class _Slots(NamedTuple):
    run: executor.Run  # [slots]
    made: Made  # [slots] the decision that began it
    key: jax.Array
    tick: jax.Array


class Actors:
    """A batch and the options under way in it, which go on from one rollout to the next."""

    def __init__(
        self, key: jax.Array, batch: Batch, agent: Agent, gamma: float = 1.0, greedy: bool = False
    ) -> None:
        self.batch, self.obs = batch, batch.reset()
        self._rules = jax.device_put((np.float32(gamma), np.bool_(greedy)))
        self._slots = _idle(key, agent, self.obs)
        self._start = np.zeros((5, len(self.obs)), np.float32)
        self._start[[2, 4]] = 1  # as if an episode had just ended in each
        self._begun = False

    @property
    def picks(self) -> NDArray[np.integer]:
        """Those of the decision under way, [slots, draws]."""
        return np.asarray(self._slots.made.picks.pick)

    def empty(self, agent: Agent, ticks: int) -> Rollout:
        """Room for a rollout."""
        one = jax.eval_shape(_tick, agent, self._slots, self.obs, self._start, self._rules)[1]
        return _zeros(jax.tree.structure(one), tuple(jax.tree.leaves(one)), ticks)

    def roll(
        self, agent: Agent, room: Rollout, meanwhile: Callable[[], Any] = lambda: None
    ) -> tuple[Rollout, Seen]:
        """Fill `room`, which is used up, and return it.

        `meanwhile` is called before each step of the world, to give an accelerator other work.
        """
        if not self._begun:  # what this writes is written over
            slots, room = _record(agent, self._slots, self.obs, self._start, self._rules, room)
            self._slots, self._begun = slots._replace(tick=jnp.int32(0)), True
        seen = []
        for _ in range(len(room.value)):
            actions = np.asarray(self._slots.run.action)
            meanwhile()
            step = self.batch.step(actions)
            final_value = _value(agent, step.final_obs) if step.truncated.any() else 0
            facts = _facts(step, final_value, 1)
            self._slots, room = _record(agent, self._slots, step.obs, facts, self._rules, room)
            seen.append((actions, *step[1:4]))
        return room, Seen(*map(np.stack, zip(*seen, strict=True)))

    def play(self, agent: Agent) -> Iterator[tuple[Step, NDArray[np.bool_]]]:
        """Each slot's first episode: the steps, and the slots that took them.

        At each yield, `obs` and `picks` are still those that the step was taken from.
        """
        facts, active = self._start, np.ones(len(self.obs), bool)
        while active.any():
            self._slots = _act(agent, self._slots, self.obs, facts, self._rules)
            step = self.batch.step(np.asarray(self._slots.run.action), active)
            yield step, active
            active = active & ~(step.terminated | step.truncated)
            self.obs, facts = step.obs, _facts(step, 0, active)


def evaluate(key: jax.Array, batch: Batch, agent: Agent, greedy: bool = True) -> Evaluation:
    """One episode in each slot, [slots], so that short episodes count no more than long ones."""
    totals: Any = 0
    for step, active in Actors(key, batch, agent, greedy=greedy).play(agent):
        totals = totals + active * np.array([step.reward, active, step.terminated], np.float64)
    return Evaluation(totals[0], totals[1].astype(int), totals[2] > 0)


def _facts(step: Step, final_value: Any, active: Any) -> NDArray[np.float32]:
    """As one array, since each that crosses to an accelerator costs more than a small layer."""
    facts = np.empty((5, len(step.reward)), np.float32)
    facts[0], facts[1], facts[2:4], facts[4] = step.reward, final_value, step[2:4], active
    return facts


@partial(jax.jit, static_argnums=(0, 1, 2))
def _zeros(tree: Any, shapes: tuple[Any, ...], ticks: int) -> Any:
    return jax.tree.unflatten(tree, [jnp.zeros((ticks, *x.shape), x.dtype) for x in shapes])


@jax.jit
def _value(agent: Agent, obs: jax.Array) -> jax.Array:
    if agent.borrows_encoder:
        obs = jax.vmap(lambda x: agent.options.view(x, jnp.int32(-1)).features)(obs)
    return agent.policy.outputs(agent.network, obs)["value"][:, 0]


@jax.jit
def _idle(key: jax.Array, agent: Agent, obs: jax.Array) -> _Slots:
    def one(obs: jax.Array) -> tuple[executor.Run, Made]:
        index, none = jnp.int32(-1), jnp.zeros(agent.policy.draws, jnp.int32)
        view = agent.options.view(obs, index)
        inputs = view.features if agent.borrows_encoder else obs
        situation = Situation(inputs, index, choice_mask(agent.options, view))
        picks = Picks(none, none.astype(jnp.float32), none > 0, none)
        run = executor.begin(agent.options, view, none[0], key)
        return run, Made(situation, picks, jnp.float32(0))

    run, made = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(one), obs))
    return _Slots(run, made, key, jnp.int32(0))


def _tick(
    agent: Agent, slots: _Slots, obs: jax.Array, facts: jax.Array, rules: Any, lazy: bool = True
) -> tuple[_Slots, Rollout]:
    """Take in a step. Where it ends a decision, report that and make the next."""
    options, policy, (gamma, greedy) = agent.options, agent.policy, rules
    (reward, final_value), (terminated, truncated, active) = facts[:2], facts[2:] > 0
    keys = jax.random.split(slots.key, 3 * len(obs) + 1)
    act_keys, choice_keys, begin_keys = keys[1:].reshape(3, -1)
    ended = terminated | truncated
    running = slots.run.is_option & ~ended
    views = options.views(obs, slots.run.cursor, active & running, active & ~running)
    outcome = executor.extend(slots.run.outcome, reward, terminated, gamma)
    advance = jax.vmap(partial(executor.advance, options))
    run = advance(slots.run, outcome, truncated, views, act_keys)

    inputs = views.features if agent.borrows_encoder else obs
    forward = partial(policy.outputs, agent.network)
    outputs = hardware.only_where(active & run.done, forward, inputs) if lazy else forward(inputs)
    masks = jax.vmap(partial(choice_mask, options), axis_size=len(obs))(views)
    last = jnp.where(ended[:, None], -1, slots.made.picks.pick)
    picks = jax.vmap(policy.choose, (0, 0, 0, 0, None))(choice_keys, outputs, masks, last, greedy)
    begun = jax.vmap(partial(executor.begin, options))(views, picks.pick[:, -1], begin_keys)
    made = Made(slots.made.situation.replace(obs=inputs, mask=masks), picks, outputs["value"][:, 0])

    before, its_picks, value = slots.made
    steps = Transition(before, run.choice, run.outcome, None, truncated, run.done)  # type: ignore[arg-type]
    row = Rollout(steps, its_picks, value, jnp.where(truncated, final_value, made.value))
    going_on = jax.vmap(hardware.select)(run.done, (begun, made), (run, slots.made))
    return _Slots(*going_on, keys[0], slots.tick + 1), row


@jax.jit
def _act(agent: Agent, slots: _Slots, obs: jax.Array, facts: jax.Array, rules: Any) -> _Slots:
    return _tick(agent, slots, obs, facts, rules)[0]


@partial(jax.jit, donate_argnames="room")
def _record(
    agent: Agent, slots: _Slots, obs: jax.Array, facts: jax.Array, rules: Any, room: Rollout
) -> tuple[_Slots, Rollout]:
    after, row = _tick(agent, slots, obs, facts, rules, lazy=agent.options.num_options > 0)
    at = slots.tick % len(room.value)
    return after, jax.tree.map(lambda x, y: hardware.put(x, y, at), room, row)
