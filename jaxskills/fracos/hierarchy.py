"""Fracture cluster options as an option set: their recursive policy and termination rule."""

from operator import itemgetter
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax

from jaxskills.fracos.fractures import Embedding
from jaxskills.fracos.initiation import Nearest, Strength
from jaxskills.options import Move, OptionSet, register


class Stacked(OptionSet):
    """A set with `depth` levels of `options_per_level`, each making `chain_length` choices."""

    @property
    def num_options(self: Any) -> int:
        return int(self.depth * self.options_per_level)

    @property
    def max_length(self: Any) -> int:
        return int(self.chain_length**self.depth)

    def _row(self, chains: Any, length: Any, score: Any, fractures: Any) -> dict[str, Any]:
        """For `describe`, an option with these chains, of which the first is the most frequent."""
        first = self.num_actions
        names = " ".join(f"#{x - first}" if x >= first else str(x) for x in chains[:1].ravel())
        return {
            "length": float(length),
            "score": float(score),
            "calls": (np.unique(chains[chains >= first]) - first).tolist(),
            "note": f"{fractures:,} fractures, such as {names}",
        }


@register("fracos/hierarchy")
class Hierarchy(Stacked):
    """Levels of equally many options, each of which runs a chain of choices from lower levels.

    The view is the chain that each option would run from a state, [options, chain_length], with -1
    where it cannot start. The cursor is a stack, [depth + 1, chain_length]: row `i` holds what is
    left of the running chain of level `i + 1`, and the last row the option that was chosen.
    """

    embedding: Embedding
    initiation: Nearest | Strength  # every array has a leading axis of levels
    usefulness: jax.Array  # [depth, options_per_level] falling within a level
    fractures: jax.Array  # [depth, options_per_level] the cluster's size; 0 for padding
    mean_length: jax.Array  # [depth, options_per_level] of those fractures, in primitive steps
    chain_length: int = struct.field(pytree_node=False)

    @property
    def depth(self) -> int:
        return self.fractures.shape[-2]

    @property
    def options_per_level(self) -> int:
        return self.fractures.shape[-1]

    @property
    def levels(self) -> jax.Array:
        return jnp.int32((jnp.arange(self.depth)[:, None] + 1) * (self.fractures > 0)).ravel()

    def describe(self) -> list[dict[str, Any]]:
        rule, rows = jax.device_get(self.initiation), []
        for level, option in np.ndindex(self.fractures.shape):
            chains = jax.tree.map(itemgetter(level), rule).chains_of(option)
            size, length = self.fractures[level, option], self.mean_length[level, option]
            rows.append(self._row(chains, length, self.usefulness[level, option], size))
        return rows

    def up_to(self, depth: int) -> Self:
        """The same set with every level above `depth` emptied, which keeps its shape."""
        kept = jnp.arange(self.depth) < depth
        initiation = self.initiation.replace(size=self.initiation.size * kept)
        return self.replace(initiation=initiation, fractures=self.fractures * kept[:, None])

    def view(self, obs: jax.Array, index: jax.Array) -> jax.Array:
        point = self.embedding(jnp.ravel(obs))

        def climb(available: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
            chains = self.initiation.chains(point, available, self.options_per_level, level)
            first = self.num_actions + self.options_per_level * level
            return lax.dynamic_update_slice(available, chains[:, 0] >= 0, (first,)), chains

        available = jnp.arange(self.num_actions + self.num_options) < self.num_actions
        _, chains = lax.scan(climb, available, jnp.arange(self.depth))
        return jnp.int16(chains).reshape(self.num_options, self.chain_length)

    def available(self, view: jax.Array) -> jax.Array:
        return view[:, 0] >= 0

    def begin(self, option: jax.Array) -> jax.Array:
        stack = jnp.full((self.depth + 1, self.chain_length), -1, jnp.int16)
        return stack.at[-1, 0].set(jnp.int16(self.num_actions + option))

    def act(self, view: jax.Array, cursor: jax.Array, key: jax.Array) -> Move:
        """Algorithm 1 and equation 6, without recursion."""

        def chain_of(choice: jax.Array) -> jax.Array:
            return view[jnp.maximum(choice - self.num_actions, 0)]

        def rest(chain: jax.Array) -> jax.Array:
            return jnp.append(chain[1:], jnp.int16(-1))

        # Return upwards to the innermost chain that can go on. One whose next choice cannot start
        # here ends, and its parent takes over.
        choice, cut_short, stack = jnp.int16(-1), jnp.bool_(False), []
        for chain in cursor:
            due = (choice < 0) & (chain[0] >= 0)
            blocked = due & (chain[0] >= self.num_actions) & (chain_of(chain[0])[0] < 0)
            choice = jnp.where(due & ~blocked, chain[0], choice)
            cut_short |= blocked
            stack.append(jnp.where(blocked, -1, jnp.where(due, rest(chain), chain)))
        # Call downwards until the choice is primitive. An available option's first choice is.
        for level in reversed(range(self.depth)):
            calls = choice >= self.num_actions + level * self.options_per_level
            chain = chain_of(choice)
            stack[level] = jnp.where(calls, rest(chain), stack[level])
            choice = jnp.where(calls, chain[0], choice)
        return Move(jnp.int32(jnp.maximum(choice, 0)), jnp.stack(stack), choice < 0, cut_short)
