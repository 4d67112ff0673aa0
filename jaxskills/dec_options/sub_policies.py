"""Dec-Options as an option set."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxskills.dec_options.network import Network
from jaxskills.options import Move, OptionSet, register


@register("dec_options/sub-policies", version=2, upgrades={1: dict})  # which lacked `saved`
class SubPolicies(OptionSet):
    """Each option runs one sub-policy greedily for a fixed number of steps, from any state."""

    networks: Network  # every array has a leading axis of options
    masks: jax.Array  # [options, units]
    lengths: jax.Array  # [options] 0 for padding
    source: jax.Array  # [options] which policy each was cut from
    longest: int = struct.field(pytree_node=False)  # at least the greatest length
    saved: jax.Array | None = None  # [options] the decisions that each saves, given those before it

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

    def view(self, obs: Any, index: jax.Array) -> jax.Array:
        """Each option's action."""
        scores = jax.vmap(Network.__call__, (0, None, 0))(self.networks, jnp.ravel(obs), self.masks)
        return jnp.int32(scores.argmax(axis=-1))

    def available(self, view: jax.Array) -> jax.Array:
        return self.lengths > 0

    def act(self, view: jax.Array, cursor: Any, key: jax.Array) -> Move:
        option, step = cursor
        return Move(view[option], (option, step + 1), step >= self.lengths[option])
