"""The semi-MDP that learners see, whether a table or the executor is behind it."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxskills.hardware import select

Extras = TypeVar("Extras")


class Situation(struct.PyTreeNode):
    """A state, as a learner knows it."""

    obs: Any
    index: jax.Array  # [] the state's number, or -1 in a world without any
    mask: jax.Array  # [choices] which can be made


class Outcome(NamedTuple):
    """What a choice has yielded, from its first primitive step to its last."""

    reward: jax.Array  # [] discounted from the first step
    raw_reward: jax.Array  # [] not discounted
    discount: jax.Array  # [] gamma ** length, even where the episode terminates
    length: jax.Array  # [] primitive steps
    terminated: jax.Array  # [] the task ended: do not bootstrap
    cut_short: jax.Array  # [] the option gave up part of what it set out to do

    @property
    def bootstrap(self) -> jax.Array:
        """The weight of the next state's value: 0 where the task ended, but not at a time-out."""
        return jnp.where(self.terminated, 0, self.discount)

    def info(self) -> dict[str, Any]:
        """What a wrapped environment's `step` adds to its reward and flags."""
        return {
            "length": self.length,
            "discount": self.discount,
            "discounted_reward": self.reward,
            "cut_short": self.cut_short,
        }


class Transition(NamedTuple):
    """One decision. It never spans two episodes."""

    before: Situation
    choice: jax.Array  # []
    outcome: Outcome
    after: Situation  # the state really reached, not the reset that may follow it
    truncated: jax.Array  # [] the time limit fell: bootstrap from `after`, unless terminated
    valid: jax.Array  # [] false while the option is still running

    @property
    def ended(self) -> jax.Array:
        """Whether the episode is over, either way."""
        return self.outcome.terminated | self.truncated


class SemiMDP(Protocol):
    """A world with options added. A slot is one actor's place in it, and resets by itself."""

    def columns(self) -> tuple[jax.Array, jax.Array]:
        """For tabular learners: each column's choice and its mask, both [states, columns]."""
        ...

    @property
    def levels(self) -> jax.Array:
        """The level of each choice, [choices], with 0 for primitive actions."""
        ...

    def reset(self, key: jax.Array) -> Any:
        """A slot at the start of an episode."""
        ...

    def situation(self, slot: Any) -> Situation:
        """Where the slot is choosing, or where it made the choice that is still running."""
        ...

    def choosing(self, slot: Any) -> jax.Array:
        """Whether the next `tick` will take its choice."""
        ...

    def tick(self, key: jax.Array, slot: Any, choice: jax.Array) -> tuple[Any, Transition]:
        """A fixed amount of work: one decision in a table, one primitive step in the executor."""
        ...

    def decide(self, key: jax.Array, slot: Any, choice: jax.Array) -> tuple[Any, Transition]:
        """Run a choice to its end."""
        ...


def plain(smdp: SemiMDP) -> SemiMDP:
    """The semi-MDP without any exploration that is wrapped around it."""
    return getattr(smdp, "plain", smdp)


# From its randomness and a situation, a choice and any extras, such as its log-probability.
Policy = Callable[..., tuple[jax.Array, Extras]]


class Actors(NamedTuple, Generic[Extras]):
    """What one rollout hands to the next, unfinished options included."""

    slots: Any  # [actors]
    extras: Extras  # [actors] what the policy said when each slot last chose


def start_actors(key: jax.Array, smdp: SemiMDP, n: int, extras: Extras) -> Actors[Extras]:
    """`n` actors, each at the start of an episode. `extras` has the shape of the policy's."""
    return jax.vmap(lambda key: Actors(smdp.reset(key), extras))(jax.random.split(key, n))


def rollout(
    key: jax.Array,
    smdp: SemiMDP,
    policy: Policy[Extras],
    actors: Actors[Extras],
    ticks: int,
    noise: Any = None,
    forgetting: Extras | None = None,
) -> tuple[Actors[Extras], Transition, Extras]:
    """Tick every actor `ticks` times.

    The policy's randomness is a key, or else its entry of `noise`, [ticks, actors, ...]. Drawing
    all noise at once is much quicker than drawing it tick by tick. With `forgetting`, the policy
    also gets its own last extras, or `forgetting` at the start of an episode.

    Returns:
        The actors to go on from, then transitions and extras, both [ticks, actors]. A decision
        appears, `valid`, on the tick where it ends, with the extras of the tick where it began.
    """

    def tick(actor: Actors[Extras], chance: tuple[jax.Array, Any]) -> tuple[Actors[Extras], Any]:
        memory = () if forgetting is None else (actor.extras,)
        choice, extras = policy(chance[1], smdp.situation(actor.slots), *memory)
        extras = select(smdp.choosing(actor.slots), extras, actor.extras)
        slot, transition = smdp.tick(chance[0], actor.slots, choice)
        kept = extras if forgetting is None else select(transition.ended, forgetting, extras)
        return Actors(slot, kept), (transition, extras)

    keys = jax.random.split(key, (2, ticks, len(jax.tree.leaves(actors.slots)[0])))
    chance = keys[0], keys[1] if noise is None else noise
    actors, (transitions, extras) = lax.scan(jax.vmap(tick), actors, chance)
    return actors, transitions, extras
