"""Deep FraCOs as an option set: a classifier starts an option, and a frozen policy runs it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxskills.agents.deep.network import Network
from jaxskills.agents.networks import masked
from jaxskills.fracos.deep import initiation
from jaxskills.fracos.hierarchy import Stacked
from jaxskills.hardware import only_where
from jaxskills.options import Move, register


@register("fracos/deep-level")
class Level(struct.PyTreeNode):
    policy: Network  # whose episodes it came from: over primitive actions and the levels below
    vae: Network | None  # whose mean the classifier reads, or else that policy's hidden layer
    classifier: Network
    chains: jax.Array  # [options, chain_length] the choices that define each cluster
    usefulness: jax.Array  # [options] falling
    fractures: jax.Array  # [options] the cluster's size; 0 for padding
    mean_length: jax.Array  # [options] of those fractures, in primitive steps


class View(NamedTuple):
    available: jax.Array  # [options]
    greedy: jax.Array  # [depth] the choice of each level's policy
    features: jax.Array  # of the top level's encoder, which a new policy may borrow


class Cursor(NamedTuple):
    left: jax.Array  # [depth] the choices that each level's running option has yet to make
    option: jax.Array  # [depth] its number within the level


@register("fracos/deep")
class DeepHierarchy(Stacked):
    """Levels of equally many options, each of which makes `chain_length` choices from below."""

    stack: tuple[Level, ...]
    replays: bool = struct.field(pytree_node=False)  # its cluster's chain, and not the policy

    @property
    def depth(self) -> int:
        return len(self.stack)

    @property
    def options_per_level(self) -> int:
        return self.stack[0].chains.shape[0]

    @property
    def chain_length(self) -> int:
        return self.stack[0].chains.shape[1]

    @property
    def levels(self) -> jax.Array:
        heights = [jnp.int32(i * (x.fractures > 0)) for i, x in enumerate(self.stack, start=1)]
        return jnp.concatenate(heights)

    @property
    def mean_length(self) -> jax.Array:
        return jnp.concatenate([level.mean_length for level in self.stack])

    def describe(self) -> list[dict[str, Any]]:
        return [
            self._row(chain[None], *rest) | ({} if self.replays else {"calls": []})
            for x in jax.device_get(self.stack)
            for chain, *rest in zip(x.chains, x.mean_length, x.usefulness, x.fractures, strict=True)
        ]

    def view(self, obs: Any, index: jax.Array) -> View:
        return jax.tree.map(lambda x: x[0], self._views(obs[None], lambda _, __, f, x: f(x)))

    def views(self, obs: Any, cursor: Cursor, running: jax.Array, choosing: jax.Array) -> View:
        """A choice reads every level. A running option reads its own policy, and what is below."""
        going = running[:, None] & (cursor.left > 0)
        choosing |= running & ~going.any(axis=1)
        acting = jnp.where(going.any(axis=1) & (not self.replays), going.argmax(axis=1), -1)

        def where_needed(level: int, part: str, network: Any, obs: jax.Array) -> Any:
            acts = acting >= level if part == "policy" else acting > level
            return only_where(choosing | acts, network, obs)

        return self._views(obs, where_needed)

    def _views(self, obs: jax.Array, run: Any) -> View:
        mask, greedy = jnp.ones((len(obs), self.num_actions), bool), []
        for number, level in enumerate(self.stack):
            features, logits, starts = run(number, "policy", partial(_read_policy, level), obs)
            if level.vae is not None:
                starts = run(number, "vae", partial(_read_vae, level), obs)
            greedy.append(masked(logits, mask).argmax(axis=1))
            mask = jnp.concatenate([mask, starts & (level.fractures > 0)], axis=1)
        return View(mask[:, self.num_actions :], jnp.stack(greedy, 1).astype(jnp.int32), features)

    def available(self, view: View) -> jax.Array:
        return view.available

    def begin(self, option: jax.Array) -> Cursor:
        return self._call(Cursor(*jnp.zeros((2, self.depth), jnp.int32)), option)

    def act(self, view: View, cursor: Cursor, key: jax.Array) -> Move:
        """The innermost option with a choice left makes it, and so on down to an action."""
        stop, action = ~(cursor.left > 0).any(), jnp.int32(0)
        for number, level in reversed(list(enumerate(self.stack))):
            left, option = cursor
            due = (left[number] > 0) & ~(left[:number] > 0).any()
            replayed = jnp.asarray(level.chains)[option[number], self.chain_length - left[number]]
            choice = jnp.where(due, replayed if self.replays else view.greedy[number], -1)
            action = jnp.where(due, choice, action)
            cursor = cursor._replace(left=left - due * (jnp.arange(self.depth) == number))
            cursor = self._call(cursor, choice - self.num_actions)
        return Move(action, cursor, stop)

    def _call(self, cursor: Cursor, option: jax.Array) -> Cursor:
        """Start an option on its level. A negative one starts nothing."""
        level, number = jnp.divmod(jnp.int32(option), self.options_per_level)
        here = jnp.arange(self.depth) == level
        left = jnp.where(here, self.chain_length, cursor.left)
        return Cursor(left, jnp.where(here, number, cursor.option))


def _read_policy(level: Level, obs: jax.Array) -> tuple[jax.Array, jax.Array, Any]:
    features = level.policy.encode(obs)
    hidden = level.policy.embed(features)
    starts = initiation.can_start(level.classifier, hidden) if level.vae is None else None
    return features, level.policy.head("policy", hidden), starts


def _read_vae(level: Level, obs: jax.Array) -> jax.Array:
    return initiation.can_start(level.classifier, initiation.latent(level.policy, level.vae, obs))
