"""Deep covering eigenoptions (Klissarov and Machado 2023): DQN that explores with options, each of
which climbs one dimension of a Laplacian representation learned on the way."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxskills.agents import dqn, training
from jaxskills.agents.dqn import Replayed, huber, mean
from jaxskills.agents.networks import MLP, flat, masked, pick
from jaxskills.agents.settings import register_settings
from jaxskills.hyperparameters import DCEO
from jaxskills.options import SemiMDP, Situation

register_settings(DCEO)


def laplacian_loss(here: jax.Array, there: jax.Array, valid: jax.Array, penalty: Any) -> jax.Array:
    """The generalised graph drawing objective (Wang et al. 2021), on transitions [batch, dims].

    Falling weights make dimension `i` the `i`th eigenvector, and not a rotation of them all.
    """
    dims = here.shape[-1]
    weight = np.arange(dims, 0, -1, dtype=np.float32) / dims
    smoothness = mean((here - there) ** 2 @ weight, valid)
    # The square of an expectation, from two independent halves of the batch.
    one, other = (x.T @ x / len(x) - np.eye(dims) for x in jnp.array_split(here, 2))
    estimate = (np.minimum.outer(weight, weight) * one * other).sum()
    # A rare state seldom falls into both halves, and clipping mutes the gradients where it does.
    # Without a floor, its features would then grow without bound.
    return smoothness + penalty * jnp.maximum(estimate, -dims)


class Head(dqn.Head):
    """The networks are the task's values, the options' and the representation, whose first
    dimension is constant and has no option. An actor remembers its running option, or -1."""

    settings: DCEO
    memory = -1

    @property
    def networks(self) -> tuple[MLP, ...]:
        k = self.settings.options
        return tuple(MLP(self.settings.layers, n) for n in (self.choices, k * self.choices, k + 1))

    @property
    def gains(self) -> Any:
        return self.settings.output_gain, self.settings.output_gain, 1.0  # zero is a saddle point

    @property
    def draws(self) -> int:
        return 4 + self.choices

    def option_values(self, params: Any, obs: jax.Array) -> jax.Array:
        return self.networks[1].run(params, obs).reshape(*obs.shape[:-1], -1, self.choices)

    def act(
        self, weights: Any, noise: jax.Array, situation: Situation, memory: Any, epsilon: Any
    ) -> tuple[jax.Array, Any]:
        settings, (stops, explores, starts, which), luck = self.settings, noise[:4], noise[4:]
        begins = (explores < epsilon) & (starts < settings.probability)
        begun = jnp.where(begins, jnp.int32(which * settings.options), -1)
        option = jnp.where((memory < 0) | (stops * settings.duration < 1), begun, memory)
        own = jnp.where(explores < epsilon, luck, self.scores(weights[0], situation.obs))
        climbing = self.option_values(weights[1], flat(situation.obs))[option] + 1e-12 * luck
        return masked(jnp.where(option >= 0, climbing, own), situation.mask).argmax(), option

    def loss(self, weights: Any, targets: Any, replayed: Replayed, fresh: Replayed) -> jax.Array:
        represent = partial(self.networks[2].run, weights[2])
        here, there = represent(replayed.obs), represent(replayed.next_obs)
        following = self.option_values(targets[1], replayed.next_obs)
        ahead = masked(following, replayed.next_mask[:, None]).max(axis=-1)
        target = lax.stop_gradient(there - here)[:, 1:] + replayed.discount[:, None] * ahead
        q = pick(self.option_values(weights[1], replayed.obs), replayed.choice[:, None])
        return (
            super().loss(weights, targets, replayed, fresh)
            + huber(q.T, target.T, replayed.valid)
            + laplacian_loss(here, there, replayed.valid, self.settings.orthogonality)
        )


def train(
    key: jax.Array, smdp: SemiMDP, settings: DCEO, evaluate_at: Any, patience: int = 0
) -> training.Result:
    """Learn one task, and options on the way. The arguments are those of `dqn.train`."""
    return dqn.train(key, smdp, settings, evaluate_at, patience, Head)
