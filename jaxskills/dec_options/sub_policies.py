"""Dec-Options as an option set."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxskills.dec_options.guards import Guard
from jaxskills.dec_options.network import Network
from jaxskills.options import Move, OptionSet, register


class Proposal(NamedTuple):
    """What the options would do in a state."""

    action: jax.Array  # [options] -1 where the guard forbids it
    checksum: jax.Array  # [] see `Guard.checksum`


# Version 1 lacked `saved`, and version 2 `guard`.
@register("dec_options/sub-policies", version=3, upgrades={1: dict, 2: dict})
class SubPolicies(OptionSet):
    """Each option runs one sub-policy greedily for some steps, as far as the guard lets it.

    The cursor is (option, steps taken, the checksum of the last state).
    """

    networks: Network  # every array has a leading axis of options
    masks: jax.Array  # [options, units]
    lengths: jax.Array  # [options] 0 for padding
    source: jax.Array  # [options] which policy each was cut from
    longest: int = struct.field(pytree_node=False)  # at least the greatest length
    saved: jax.Array | None = None  # [options] the decisions that each saves, given those before it
    guard: Guard | None = None

    @property
    def num_options(self) -> int:
        return self.lengths.shape[-1]

    @property
    def max_length(self) -> int:
        return self.longest

    @property
    def levels(self) -> jax.Array:
        return jnp.int32(self.lengths > 0)

    def describe(self) -> list[dict[str, Any]]:
        options = jax.device_get(self)
        reads = options.networks.weights[0].any(axis=-1)
        return [
            {"length": int(options.lengths[k])}
            | ({} if options.saved is None else {"score": float(options.saved[k])})
            | {
                "note": f"policy {options.source[k]}, {np.count_nonzero(mask)} of {len(mask)} "
                f"units fixed, reads {reads[k].sum()} of {len(reads[k])} inputs"
            }
            for k, mask in enumerate(options.masks)
        ]

    def view(self, obs: Any, index: jax.Array) -> Proposal:
        obs = jnp.ravel(obs)
        scores = jax.vmap(Network.__call__, (0, None, 0))(self.networks, obs, self.masks)
        action = jnp.int32(scores.argmax(axis=-1))
        if self.guard is None:
            return Proposal(action, jnp.uint32(0))
        allowed = self.guard.allows(obs)[action]
        return Proposal(jnp.where(allowed, action, -1), self.guard.checksum(obs))

    def available(self, view: Proposal) -> jax.Array:
        return (self.lengths > 0) & (view.action >= 0)

    def begin(self, option: jax.Array) -> Any:
        return option, jnp.int32(0), jnp.uint32(0)

    def act(self, view: Proposal, cursor: Any, key: jax.Array) -> Move:
        option, step, checksum = cursor
        action, finished = view.action[option], step >= self.lengths[option]
        stopped = ~finished & (step > 0) & ((action < 0) | (view.checksum != checksum))
        cursor = option, step + 1, view.checksum
        return Move(jnp.maximum(action, 0), cursor, finished | stopped, cut_short=stopped)
