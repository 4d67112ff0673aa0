"""What a network's heads mean: how they choose, and what they are trained on."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxskills.agents.deep.network import Heads, Network
from jaxskills.agents.networks import masked
from jaxskills.hyperparameters import DeepPPO

Outputs = dict[str, jax.Array]  # of each head


class Picks(NamedTuple):
    """One slot's decision, as the draws that made it, [draws]. The last is the choice itself."""

    pick: jax.Array
    log_prob: jax.Array
    drawn: jax.Array  # false for a pick that was kept from the last decision
    last: jax.Array  # the last decision's picks, or -1 at the start of an episode


@dataclass(frozen=True)
class Policy:
    """One draw among the available choices, beside a critic. Methods handle a single slot."""

    @property
    def draws(self) -> int:
        return 1

    def heads(self, choices: int) -> Heads:
        return {"policy": (choices, 0.01), "value": (1, 1.0)}

    def outputs(self, network: Network, inputs: jax.Array) -> Outputs:
        """For a batch."""
        hidden = network.embed(network.encode(inputs))
        return {name: network.head(name, hidden) for name in network.heads}

    def logits(self, outputs: Outputs, mask: jax.Array, pick: jax.Array, draw: int) -> jax.Array:
        """Those of one draw, given the picks before it."""
        return masked(outputs["policy"], mask)

    def redraws(self, key: jax.Array, outputs: Outputs, last: jax.Array, greedy: Any) -> jax.Array:
        """Which picks are drawn anew, [draws]."""
        return jnp.ones(self.draws, bool)

    def entropy_weights(self, settings: DeepPPO) -> list[Any]:
        return [settings.entropy]

    def extra_loss(self, outputs: Outputs, picks: Picks, advantage: jax.Array) -> Any:
        return 0.0

    def choose(
        self, key: jax.Array, outputs: Outputs, mask: jax.Array, last: jax.Array, greedy: Any
    ) -> Picks:
        keys = jax.random.split(key, self.draws + 1)
        drawn, pick, log_probs = self.redraws(keys[-1], outputs, last, greedy), last, []
        for draw in range(self.draws):
            logits = self.logits(outputs, mask, pick, draw)
            noise = jax.random.gumbel(keys[draw], logits.shape, jnp.float32)
            new = (logits + jnp.where(greedy, 0, noise)).argmax().astype(jnp.int32)
            pick = pick.at[draw].set(jnp.where(drawn[draw], new, last[draw]))
            log_probs.append(jax.nn.log_softmax(logits)[pick[draw]])
        return Picks(pick, jnp.stack(log_probs), drawn, last)
