"""Piecewise-linear policies, their sub-policies and their neural trees (section 4.1)."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike, NDArray

from jaxskills.hardware import in_batches
from jaxskills.options import register

# What a sub-policy does with a hidden unit: keep its kink, or fix it on one side of it.
FREE, INACTIVE, ACTIVE = range(3)
MAX_TREE_UNITS = 16
_BATCH = 3**6  # sub-policies evaluated at once


@register("dec_options/network")
class Network(struct.PyTreeNode):
    """Dense layers with a ReLU, or a leaky one, between them. The outputs score the actions."""

    weights: tuple[Any, ...]  # each [inputs, outputs]
    biases: tuple[Any, ...]  # each [outputs]
    negative_slope: Any  # [] 0 for a ReLU

    @property
    def units(self) -> int:
        """The hidden units of all layers, which a mask lists in order."""
        return sum(bias.shape[-1] for bias in self.biases[:-1])

    def __call__(self, obs: Any, mask: Any = None) -> jax.Array:
        """The scores for `obs`, [..., inputs], of the sub-policy that `mask`, [units], picks."""
        modes = np.full(self.units, FREE) if mask is None else mask
        return self.blend(obs, jax.nn.one_hot(modes, 3))

    @jax.jit
    def scores_of(self, obs: jax.Array) -> jax.Array:
        """The whole policy's scores for a batch of observations of any shape, [batch, actions]."""
        return self(obs.reshape(len(obs), -1))

    def blend(self, obs: Any, shares: jax.Array) -> jax.Array:
        """The same, for a share of each of the three modes in each unit, [units, 3]."""
        x, first = obs, 0
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = _exactly(x, weight) + bias
            free, _, active = shares[first : first + len(bias)].T
            x = x * (self.negative_slope + (1 - self.negative_slope) * (active + free * (x > 0)))
            first += len(bias)
        return _exactly(x, self.weights[-1]) + self.biases[-1]

    def blind_to_constants(self, obs: NDArray[np.floating]) -> "Network":
        """A network that equals this one on `obs`, [n, inputs], and ignores what they never vary.

        Training cannot have shaped those inputs' weights, which would only add noise elsewhere.
        """
        return self.reading(np.ptp(obs, axis=0) > 0, obs[0])

    def reading(self, read: NDArray[np.bool_], fixed: NDArray[np.floating]) -> "Network":
        """The network that takes the inputs not `read` to have their `fixed` values."""
        weight = np.asarray(self.weights[0])
        bias = np.asarray(self.biases[0]) + (fixed * ~read).astype(np.float32) @ weight
        weights, biases = (weight * read[:, None], *self.weights[1:]), (bias, *self.biases[1:])
        return self.replace(weights=weights, biases=biases)


def from_arrays(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    activation: Callable[[jax.Array], jax.Array] = jax.nn.relu,
) -> Network:
    """A network from each layer's weights, [inputs, outputs], and biases."""
    probe = np.append(-np.logspace(-3, 4, 50), np.logspace(-3, 4, 50)).astype(np.float32)
    response = np.asarray(activation(jnp.asarray(probe)))
    slope = response[49] / probe[49]
    if not np.allclose(response, np.where(probe > 0, probe, slope * probe), rtol=1e-4, atol=0):
        raise ValueError(
            f"the activation {getattr(activation, '__name__', activation)} is not piecewise linear "
            "with one kink at zero: only ReLU and leaky ReLU networks decompose"
        )
    if not weights or len(weights) != len(biases):
        raise ValueError(f"there are {len(weights)} weight matrices and {len(biases)} bias vectors")
    matrices, vectors = (tuple(np.asarray(x, np.float32) for x in xs) for xs in (weights, biases))
    inputs = matrices[0].shape[:1]
    for layer, (weight, bias) in enumerate(zip(matrices, vectors, strict=True)):
        if bias.ndim != 1 or weight.shape != inputs + bias.shape:
            raise ValueError(
                f"layer {layer} has weights of shape {weight.shape}, but its inputs and biases "
                f"call for {inputs + bias.shape}"
            )
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            raise ValueError(f"layer {layer} holds NaN or infinity")
        inputs = bias.shape
    return Network(matrices, vectors, np.float32(slope + 0))


def from_flax(
    variables: Mapping[str, Any], activation: Callable[[jax.Array], jax.Array] = jax.nn.relu
) -> Network:
    """A network from the variables of Flax layers `Dense_0`, `Dense_1` and so on."""
    layers = variables.get("params", variables)
    for name in layers:
        if not re.fullmatch(r"Dense_\d+", name):
            raise ValueError(
                f"the network holds {name!r}, and only a chain of layers named Dense_0, Dense_1... "
                "is known to be piecewise linear; give other dense layers to from_arrays"
            )
    ordered = [layers[name] for name in sorted(layers, key=lambda name: int(name[6:]))]
    biases = [layer.get("bias", np.zeros(layer["kernel"].shape[-1])) for layer in ordered]
    return from_arrays([layer["kernel"] for layer in ordered], biases, activation)


def all_masks(units: int) -> NDArray[np.int8]:
    """Every sub-policy, [3 ** units, units], from the whole policy onwards."""
    return np.array(list(itertools.product(range(3), repeat=units)), np.int8)


def greedy_actions(network: Network, masks: NDArray[np.int8], obs: ArrayLike) -> NDArray[np.int32]:
    """What each sub-policy does on each observation, [masks, observations]."""
    return in_batches(lambda some: _greedy_actions(network, some, obs), _BATCH, masks)


@jax.jit
def _greedy_actions(network: Network, masks: jax.Array, obs: jax.Array) -> jax.Array:
    return jax.vmap(lambda mask: network(obs, mask).argmax(axis=-1))(masks)


class NeuralTree(NamedTuple):
    """A full binary tree with a layer for each hidden unit. Node `i` has children `2i + 1` and
    `2i + 2`, and an input goes to the second where the node's function of it is positive."""

    node_weights: jax.Array  # [2 ** units - 1, inputs]
    node_biases: jax.Array  # [2 ** units - 1]
    leaf_weights: jax.Array  # [2 ** units, inputs, outputs]
    leaf_biases: jax.Array  # [2 ** units, outputs]

    def __call__(self, obs: jax.Array) -> jax.Array:
        """The scores for one observation."""
        node, nodes = jnp.int32(0), len(self.node_biases)
        for _ in range(nodes.bit_length()):
            node = (
                2 * node + 1 + (_exactly(obs, self.node_weights[node]) + self.node_biases[node] > 0)
            )
        return _exactly(obs, self.leaf_weights[node - nodes]) + self.leaf_biases[node - nodes]


def neural_tree(network: Network) -> NeuralTree:
    """The tree that computes what `network` does."""
    if network.units > MAX_TREE_UNITS:
        raise ValueError(f"a tree is limited to {MAX_TREE_UNITS} hidden units, not {network.units}")
    inputs = len(network.weights[0])
    # Each path so far makes a layer an affine map of the input, whose last row is the constant.
    paths = jnp.eye(inputs + 1, inputs)[None]
    nodes = [jnp.zeros((0, inputs + 1))]
    for layer, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        paths = _exactly(paths, weight).at[:, -1].add(bias)
        for unit in range(len(bias) if layer < len(network.weights) - 1 else 0):
            nodes.append(paths[..., unit])
            inactive = paths.at[..., unit].multiply(network.negative_slope)
            paths = jnp.stack([inactive, paths], axis=1).reshape(-1, *paths.shape[1:])
    tests = jnp.concatenate(nodes)
    return NeuralTree(tests[:, :-1], tests[:, -1], paths[:, :-1], paths[:, -1])


def _exactly(x: ArrayLike, weights: ArrayLike) -> jax.Array:
    """`x @ weights`, which a GPU would otherwise round to ten bits."""
    return jnp.matmul(jnp.asarray(x), jnp.asarray(weights), precision="highest")
