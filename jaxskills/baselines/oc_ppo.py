"""Option-critic with PPO's updates (appendix A.12 of the FraCOs paper), at any depth.

With several levels it is hierarchical option-critic (Riemer et al. 2018): each level's policy and
termination depend on the options above it, and an option can end only if those below it have.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxskills.agents.deep import Agent
from jaxskills.agents.deep.learning import generator
from jaxskills.agents.deep.network import Heads
from jaxskills.agents.deep.policy import Outputs, Picks, Policy
from jaxskills.agents.networks import masked
from jaxskills.agents.settings import register_settings
from jaxskills.hyperparameters import OCPPO

register_settings(OCPPO)


@dataclass(frozen=True)
class OptionCritic(Policy):
    """A draw for each level of options, from the top, and then one for the action."""

    options: tuple[int, ...]

    @property
    def draws(self) -> int:
        return len(self.options) + 1

    def heads(self, choices: int) -> Heads:
        heads, sizes = {"value": (1, 1.0)}, (*self.options, choices)
        for draw in range(self.draws):
            heads[f"policy-{draw}"] = math.prod(sizes[: draw + 1]), 0.01
        for level in range(len(self.options)):
            heads[f"stop-{level}"] = math.prod(sizes[: level + 1]), 0.01
        return heads

    def logits(self, outputs: Outputs, mask: jax.Array, pick: jax.Array, draw: int) -> jax.Array:
        logits = self._under(outputs[f"policy-{draw}"], pick, draw)
        return masked(logits, mask) if draw == len(self.options) else logits

    def stopping(self, outputs: Outputs, last: jax.Array) -> jax.Array:
        """The chance that each of the `last` options ends in the state it has reached, [levels]."""
        levels = range(len(self.options))
        return jax.nn.sigmoid(
            jnp.concatenate([self._under(outputs[f"stop-{i}"], last, i + 1) for i in levels])
        )

    def redraws(self, key: jax.Array, outputs: Outputs, last: jax.Array, greedy: Any) -> jax.Array:
        chance = self.stopping(outputs, last)
        stops = chance > jnp.where(greedy, 0.5, jax.random.uniform(key, chance.shape, chance.dtype))
        from_below = jnp.cumprod(jnp.append(stops, True)[::-1])[::-1] > 0
        return from_below | (last < 0)

    def entropy_weights(self, settings: Any) -> list[Any]:
        return [settings.option_entropy] * len(self.options) + [settings.entropy]

    def extra_loss(self, outputs: Outputs, picks: Picks, advantage: jax.Array) -> jax.Array:
        """An option that could have ended and went on is told how that compared with the mean."""
        went_on = ~picks.drawn[:-1] & picks.drawn[1:]
        return self.stopping(outputs, picks.last) @ (went_on * advantage)

    def _under(self, head: jax.Array, pick: jax.Array, levels: int) -> jax.Array:
        """The part of a head that belongs to the options picked on the first `levels`."""
        for level, size in enumerate(self.options[:levels]):
            head = jax.nn.one_hot(pick[level], size) @ head.reshape(size, -1)
        return head


def with_new_top(key: jax.Array, agent: Agent) -> Agent:
    """After the warm-up, the policy over options starts afresh, and the options stay."""
    top = {"policy-0": agent.policy.heads(agent.options.num_actions)["policy-0"]}
    return agent.replace(network=agent.network.with_heads(generator(key), top))
