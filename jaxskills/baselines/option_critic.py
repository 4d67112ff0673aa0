"""Option-critic (Bacon, Harb and Precup 2017), in its deep form: DQN is the critic."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxskills.agents import dqn, training
from jaxskills.agents.dqn import Replayed, huber, mean
from jaxskills.agents.networks import MLP, flat, masked, pick
from jaxskills.agents.settings import register_settings
from jaxskills.hyperparameters import OptionCritic
from jaxskills.options import SemiMDP, Situation

register_settings(OptionCritic)


class Outputs(NamedTuple):
    q: jax.Array  # [..., options]
    stop: jax.Array  # [..., options] the chance to terminate
    logits: jax.Array  # [..., options, choices]


def arrival_value(q: jax.Array, stop: jax.Array, option: jax.Array) -> jax.Array:
    """The value of arriving in a state with `option` running (equation 3)."""
    return (1 - pick(stop, option)) * pick(q, option) + pick(stop, option) * q.max(axis=-1)


def actor_loss(
    now: Outputs, after: Outputs, target: jax.Array, fresh: Replayed, settings: OptionCritic
) -> jax.Array:
    """Its gradients are those of theorems 1 and 2, with the paper's baseline and regularisers."""
    option = fresh.memory
    log_probs = jax.nn.log_softmax(pick(now.logits.swapaxes(-1, -2), option[:, None]))
    gain = pick(log_probs, fresh.choice) * lax.stop_gradient(target - pick(now.q, option))
    entropy = -(jnp.exp(log_probs) * log_probs).sum(axis=-1)
    advantage = lax.stop_gradient(pick(after.q, option) - after.q.max(axis=-1)) + settings.margin
    stopping = pick(after.stop, option) * advantage * (fresh.discount > 0)
    return mean(stopping - gain - settings.entropy * entropy, fresh.valid)


class Head(dqn.Head):
    """One network gives all three outputs. An actor remembers its running option, or -1."""

    settings: OptionCritic
    memory = -1

    @property
    def networks(self) -> tuple[MLP, ...]:
        return (MLP(self.settings.layers, self.settings.options * (2 + self.choices)),)

    @property
    def draws(self) -> int:
        return 2 + self.settings.options + self.choices

    def outputs(self, params: Any, obs: jax.Array) -> Outputs:
        k = self.settings.options
        q, stop, logits = jnp.split(self.networks[0].run(params, obs), [k, 2 * k], axis=-1)
        return Outputs(q, jax.nn.sigmoid(stop), logits.reshape(*q.shape, self.choices))

    def scores(self, params: Any, obs: jax.Array) -> jax.Array:
        """The best option's logits: the greedy policy may switch option at any step."""
        q, _, logits = self.outputs(params, flat(obs))
        return logits[q.argmax()]

    def act(
        self, weights: Any, noise: jax.Array, situation: Situation, memory: Any, epsilon: Any
    ) -> tuple[jax.Array, Any]:
        q, stop, logits = self.outputs(weights[0], flat(situation.obs))
        (stops, explores), luck, spin = jnp.split(noise, [2, 2 + len(q)])
        # The tiny noise breaks ties between values that start equal.
        fresh = jnp.where(explores < epsilon, luck, q + 1e-12 * luck).argmax()
        option = jnp.int32(jnp.where((memory < 0) | (stops < stop[memory]), fresh, memory))
        gumbel = -jnp.log(-jnp.log(spin + 1e-20))
        return masked(logits[option] + gumbel, situation.mask).argmax(), option

    def loss(self, weights: Any, targets: Any, replayed: Replayed, fresh: Replayed) -> jax.Array:
        def critic_target(batch: Replayed, stop: jax.Array) -> jax.Array:
            q = self.outputs(targets[0], batch.next_obs).q
            ahead = arrival_value(q, lax.stop_gradient(stop), batch.memory)
            return batch.reward + batch.discount * ahead

        stop = self.outputs(lax.stop_gradient(weights[0]), replayed.next_obs).stop
        q = pick(self.outputs(weights[0], replayed.obs).q, replayed.memory)
        now, after = (self.outputs(weights[0], x) for x in (fresh.obs, fresh.next_obs))
        actor = actor_loss(now, after, critic_target(fresh, after.stop), fresh, self.settings)
        return huber(q, critic_target(replayed, stop), replayed.valid) + actor


def train(
    key: jax.Array, smdp: SemiMDP, settings: OptionCritic, evaluate_at: Any, patience: int = 0
) -> training.Result:
    """Learn one task, and options on the way. The arguments are those of `dqn.train`."""
    return dqn.train(key, smdp, settings, evaluate_at, patience, Head)
