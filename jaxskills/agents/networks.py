"""The networks that PPO and DQN train, and their optimiser."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxskills.pytrees import Extensible

Start = tuple[jax.Array, Callable[[jax.Array], Any]]
MASKED = -1e9  # finite, so that gradients stay so


@jax.custom_vjp
def product(x: jax.Array, weights: jax.Array) -> jax.Array:
    """`x @ weights`, with a gradient that is quicker on a CPU."""
    return x @ weights


def _product_back(inputs: tuple[jax.Array, jax.Array], change: jax.Array) -> tuple[Any, Any]:
    x, weights = inputs
    x, rows = (a.reshape(-1, a.shape[-1]) for a in (x, change))
    # XLA would fold the transpose into the product, for which it has only a slow kernel.
    if x.size > 2**16 + rows.size + weights.size:  # a convolution's patches: the others are smaller
        return change @ weights.T, lax.optimization_barrier(lax.optimization_barrier(rows.T) @ x).T
    return change @ weights.T, lax.optimization_barrier(x.T) @ rows


product.defvjp(lambda x, weights: (x @ weights, (x, weights)), _product_back)


class MLP(nn.Module):
    """ReLU layers over a flat observation, or a batch of them."""

    layers: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        dense = partial(nn.Dense, dot_general=lambda x, weights, *_, **__: product(x, weights))
        for size in self.layers:
            x = nn.relu(dense(size)(x))
        return dense(self.outputs)(x)

    def run(self, variables: Any, x: jax.Array) -> jax.Array:
        return jnp.asarray(self.apply(variables, x))

    @nn.nowrap
    def shapes(self, features: int) -> list[tuple[int, int]]:
        """Each layer's (inputs, units)."""
        return list(itertools.pairwise((features, *self.layers, self.outputs)))


class Model(Extensible):
    """How PPO's networks start and run: by default, afresh. Its own arrays are never trained."""

    def start(self, key: jax.Array, features: int, networks: Sequence[MLP], gain: Any) -> Start:
        """The parameters to train as a vector, and the function that gives each network's."""
        return initialise(key, features, *networks, output_gain=gain)

    def run(self, number: int, network: MLP, params: Any, x: jax.Array) -> jax.Array:
        """The outputs of the policy, number 0, or of the critic."""
        return network.run(params, x)


class Trainable(NamedTuple):
    """Parameters as one vector: the optimiser is then a few passes, not a few for each array."""

    vector: jax.Array
    optimiser_state: optax.OptState


def initialise(key: jax.Array, features: int, *networks: MLP, output_gain: Any = 1) -> Start:
    """Xavier-normal weights and zero biases as a vector, and the function that unravels it.

    One draw serves all layers, because each call of the generator is compiled separately.
    """
    shapes = [jax.eval_shape(net.init, key, jnp.zeros(features)) for net in networks]
    spread = jax.tree.map(
        lambda x: np.full(x.shape, (x.ndim == 2) * np.sqrt(2 / sum(x.shape)), np.float32), shapes
    )
    gains = output_gain if isinstance(output_gain, tuple) else (output_gain,) * len(networks)
    for network, variables, gain in zip(networks, spread, gains, strict=True):
        variables["params"][f"Dense_{len(network.layers)}"]["kernel"] *= gain
    scale, unravel = ravel_pytree(spread)
    return scale * jax.random.normal(key, scale.shape, jnp.float32), unravel


def optimiser(settings: Any) -> optax.GradientTransformation:
    """Adam on gradients of bounded length."""

    def clip(gradient: jax.Array, _: Any) -> jax.Array:
        norm = jnp.sqrt(jnp.dot(gradient, gradient))
        scale = jnp.minimum(1, settings.max_grad_norm / (norm + 1e-12))
        # A norm that overflows must show as divergence, and not quietly stop all learning.
        return gradient * jnp.where(jnp.isfinite(norm), scale, jnp.nan)

    return optax.chain(optax.stateless(clip), optax.adam(settings.learning_rate, eps=1e-5))


def trainable(vector: jax.Array, settings: Any) -> Trainable:
    return Trainable(vector, optimiser(settings).init(vector))


def descend(now: Trainable, gradient: jax.Array, settings: Any, scale: Any = 1) -> Trainable:
    """One step, at `scale` times the learning rate."""
    change, state = optimiser(settings).update(gradient, now.optimiser_state)
    return Trainable(now.vector + scale * change, state)


def flat(obs: jax.Array, batch_axes: int = 0) -> jax.Array:
    return jnp.asarray(obs, jnp.float32).reshape(*jnp.shape(obs)[:batch_axes], -1)


def masked(scores: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask, scores, MASKED)


def pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """One entry of each row. Unlike indexing, its gradient needs no scatter."""
    return (values * jax.nn.one_hot(index, values.shape[-1])).sum(axis=-1)
