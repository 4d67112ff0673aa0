"""An encoder, a hidden layer and named linear heads, on batches of frames or of vectors."""

import itertools
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax

from jaxskills import hardware
from jaxskills.agents.networks import flat, product
from jaxskills.options import register

Layer = tuple[Any, Any]  # weights, [..., inputs, units], and a bias, [units]
Heads = Mapping[str, tuple[int, float]]  # the units of each, and the gain of its first weights

# Each convolution's filters, size and stride. None is padded.
CONVOLUTIONS = {
    "small": ((16, 4, 4), (32, 2, 2), (32, 2, 2)),
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al. 2015
    "strided": ((32, 3, 2), (64, 3, 2), (64, 3, 2)),  # the FraCOs paper's, for OC-PPO
}
IMPALA = 16, 32, 32  # Espeholt et al. 2018: filters of a convolution and two residual blocks
_RELU_GAIN = 2**0.5


@register("agents/deep")
class Network(struct.PyTreeNode):
    encoder: list[Layer]
    hidden: Layer
    heads: dict[str, Layer]
    kind: str = struct.field(pytree_node=False)  # of encoder, or "none"
    precision: str = struct.field(pytree_node=False, default="float32")  # of its arithmetic

    @classmethod
    def new(
        cls,
        rng: np.random.Generator,
        shape: tuple[int, ...],
        kind: str,
        units: int,
        heads: Heads,
        precision: str = "float32",
    ) -> Self:
        """Orthogonal weights and zero biases, for observations of `shape`."""
        encoder = _new_encoder(rng, shape, kind, units)
        encode = partial(_encode, kind, precision)
        features = jax.eval_shape(encode, encoder, np.zeros((1, *shape))).size
        hidden = layer(rng, (features, units), _RELU_GAIN)
        return cls(encoder, hidden, {}, kind, precision).with_heads(rng, heads)

    def with_heads(self, rng: np.random.Generator, heads: Heads) -> Self:
        """With these heads drawn afresh, and any others kept."""
        units = len(self.hidden[1])
        new = {name: layer(rng, (units, size), gain) for name, (size, gain) in heads.items()}
        return self.replace(heads=self.heads | new)

    def encode(self, obs: jax.Array) -> jax.Array:
        """The encoder's features, [batch, features]."""
        return _encode(self.kind, self.precision, self.encoder, obs)

    def embed(self, features: jax.Array) -> jax.Array:
        """The hidden layer, [batch, units]."""
        return jax.nn.relu(dense(self.hidden, features)).astype(jnp.float32)

    def head(self, name: str, hidden: jax.Array) -> jax.Array:
        return dense(self.heads[name], hidden)

    def output(self, name: str, obs: jax.Array) -> jax.Array:
        return self.head(name, self.embed(self.encode(obs)))


def layer(rng: np.random.Generator, shape: tuple[int, ...], gain: float) -> Layer:
    inputs, units = int(np.prod(shape[:-1])), shape[-1]
    q, r = np.linalg.qr(rng.normal(size=(max(inputs, units), min(inputs, units))))
    q *= gain * np.sign(np.diag(r))
    weights = (q if inputs >= units else q.T).reshape(shape)
    return np.ascontiguousarray(weights, np.float32), np.zeros(units, np.float32)


def dense(layer: Layer, x: jax.Array) -> jax.Array:
    weights, bias = (jnp.asarray(part, x.dtype) for part in layer)
    return product(x, weights.reshape(-1, len(bias))) + bias


def convolve(layer: Layer, x: jax.Array, stride: int = 1, padding: int = 0) -> jax.Array:
    """On [batch, rows, cols, channels]. On a CPU, strided ones are quicker as one product."""
    weights, bias = (jnp.asarray(part, x.dtype) for part in layer)
    if padding or not hardware.on_cpu():
        layout, pads = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
        return bias + lax.conv_general_dilated(
            x, weights, (stride, stride), pads, dimension_numbers=layout
        )
    patches = _patches(x, len(weights), stride)
    if len(weights) % stride == 0:
        side = len(weights) // stride, stride
        weights = weights.reshape(*side, *side, -1).swapaxes(1, 2)
    return dense((weights, bias), lax.collapse(patches, 0, 3)).reshape(*patches.shape[:3], -1)


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Each window as one vector, tile by tile if the stride divides its size."""
    batch, rows, cols, _ = x.shape
    if size % stride == 0 and stride > 1:
        # Tiles of a stride a side make it a window of a few tiles, copied in long runs.
        rows, cols = rows // stride, cols // stride
        tiles = x[:, : rows * stride, : cols * stride].reshape(batch, rows, stride, cols, -1)
        return _patches(lax.collapse(tiles.swapaxes(2, 3), 3), size // stride, 1)
    rows, cols = rows - size + 1, cols - size + 1
    corners = itertools.product(range(size), repeat=2)
    shifted = [x[:, r : r + rows : stride, c : c + cols : stride] for r, c in corners]
    return jnp.concatenate(shifted, axis=-1)


def _max_pool(x: jax.Array) -> jax.Array:
    pads = [(0, 0), (1, 1), (1, 1), (0, 0)]
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), pads)


def _new_encoder(
    rng: np.random.Generator, shape: tuple[int, ...], kind: str, units: int
) -> list[Layer]:
    if kind in ("none", "mlp"):
        return [layer(rng, (int(np.prod(shape)), units), _RELU_GAIN)] if kind == "mlp" else []
    if len(shape) != 3 or min(shape[:2]) < 36:
        raise ValueError(
            f"the encoder {kind!r} needs frames of [rows, cols, channels], 36x36 at the least, "
            f"and the observations have shape {shape}; use the encoder 'mlp'"
        )
    if kind == "impala":
        # Small residual branches keep the features' size from growing with the depth.
        plan = [(x, 3, gain) for x in IMPALA for gain in (1, 0.5, 0.5, 0.5, 0.5)]
    else:
        plan = [(filters, size, _RELU_GAIN) for filters, size, _ in CONVOLUTIONS[kind]]
    channels = shape[-1], *(filters for filters, _, _ in plan)
    return [
        layer(rng, (size, size, inputs, filters), gain)
        for inputs, (filters, size, gain) in zip(channels, plan, strict=False)
    ]


def _encode(kind: str, precision: str, layers: list[Layer], obs: jax.Array) -> jax.Array:
    if kind in ("none", "mlp"):
        x = flat(obs, 1).astype(precision)
        return jax.nn.relu(dense(layers[0], x)) if layers else x
    x = jnp.asarray(obs, precision) * (1 / 255)
    if kind == "impala":
        for first in range(0, len(layers), 5):
            x = _max_pool(convolve(layers[first], x, padding=1))
            for inner, outer in (layers[first + 1 : first + 3], layers[first + 3 : first + 5]):
                branch = convolve(inner, jax.nn.relu(x), padding=1)
                x += convolve(outer, jax.nn.relu(branch), padding=1)
        return lax.collapse(jax.nn.relu(x), 1)
    for weights, (_, _, stride) in zip(layers, CONVOLUTIONS[kind], strict=True):
        x = jax.nn.relu(convolve(weights, x, stride))
    return lax.collapse(x, 1)
