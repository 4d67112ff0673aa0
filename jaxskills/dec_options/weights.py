"""Policies from other libraries, as named weight arrays."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxskills import archives
from jaxskills.dec_options.network import Network, from_arrays

Activation = Callable[[jax.Array], jax.Array]
# A layer's name stands before or after the role: `net.0.weight`, `Dense_0/kernel`, `W0`, `bias_1`.
_ROLE = re.compile(
    r"(?P<before>.*[./_])?(?P<role>weights?|kernel|w|bias|biases|b)_?(?P<after>\d*)", re.I
)
_CRITIC = re.compile(r"value|critic|target|(^|[./_])vf([./_]|$)", re.I)


def read_policy(
    path: str | os.PathLike[str],
    activation: Activation = jax.nn.relu,
    layers: Sequence[str] | None = None,
) -> Network:
    """`from_named_arrays` for an `.npz` or `.safetensors` file."""
    readers = {".npz": archives.read_npz, ".safetensors": archives.read_safetensors}
    path = Path(path)
    path.stat()
    try:
        if path.suffix.lower() not in readers:
            raise ValueError(
                "weights are read from .npz or .safetensors, since .pt, .pkl and "
                "Stable-Baselines3's .zip hold pickles"
            )
        return from_named_arrays(readers[path.suffix.lower()](path), activation, layers)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def from_stable_baselines(model: Any) -> Network:
    """The policy of Stable-Baselines3's PPO, A2C or DQN, or of MaskablePPO."""
    import torch

    if not hasattr(model.action_space, "n"):
        raise ValueError(f"options need discrete actions, and the model's are {model.action_space}")
    module = model.policy.activation_fn()

    def activation(x: jax.Array) -> Any:
        return module(torch.tensor(np.asarray(x))).detach().numpy()

    activation.__name__ = type(module).__name__
    arrays = {name: x.cpu().numpy() for name, x in model.policy.state_dict().items()}
    return from_named_arrays(arrays, activation)


def from_named_arrays(
    arrays: Mapping[str, Any],
    activation: Activation = jax.nn.relu,
    layers: Sequence[str] | None = None,
) -> Network:
    """A network from arrays named as PyTorch or Flax names them, or `W0`, `b0`, `W1` and so on.

    Args:
        activation: Weights do not record it, so it must be the one that they were trained with.
        layers: Their names in order, such as `net.0`. By default: the numbered ones and then any
            unnumbered head, without a critic or a target network.
    """
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, array in arrays.items():
        if match := _ROLE.fullmatch(name):
            layer = found[((match["before"] or "") + match["after"]).rstrip("./_")]
            role = match["role"].lower()
            layer["bias" if role[0] == "b" else "weight"] = np.asarray(array, np.float32)
            if role == "kernel" or name.endswith(".weight"):  # as Flax and PyTorch name them
                layer["outputs_first"] = role != "kernel"
        elif layers is None and not _CRITIC.search(name):
            raise ValueError(
                f"{name!r} is neither a dense layer's weights nor its biases; if the policy does "
                "not use it, list the policy's layers"
            )
    names = list(layers or _in_order([name for name in found if not _CRITIC.search(name)]))
    for name in names:
        if name not in found:
            raise ValueError(f"there is no layer {name!r}; there are {', '.join(found)}")
        if np.ndim(found[name].get("weight", ())) != 2:
            raise ValueError(f"{name!r} has no matrix of weights; only dense layers decompose")
    chosen = [found[name] for name in names]
    transposed = _outputs_first(chosen)
    weights = [x["weight"].T if transposed else x["weight"] for x in chosen]
    units = [weight.shape[1] for weight in weights]
    biases = [x.get("bias", np.zeros(n)).ravel() for x, n in zip(chosen, units, strict=True)]
    return from_arrays(weights, biases, activation)


def _in_order(names: list[str]) -> list[str]:
    numbered = [name for name in names if re.search(r"\d", name)]
    heads = [name for name in names if name not in numbered]
    if not names or len({re.sub(r"\d+", "", name) for name in numbered}) > 1 or len(heads) > 1:
        known = ", ".join(names) or "none"
        raise ValueError(f"the order of the layers is not clear; list the policy's, from: {known}")
    return sorted(numbered, key=lambda name: [int(x) for x in re.findall(r"\d+", name)]) + heads


def _outputs_first(layers: list[dict[str, Any]]) -> bool:
    """Whether the matrices are [outputs, inputs], as PyTorch's are."""
    shapes = [x["weight"].shape for x in layers]

    def fits(outputs: int) -> bool:
        sizes = [x["bias"].size if "bias" in x else x["weight"].shape[outputs] for x in layers]
        follow = all(a[outputs] == b[1 - outputs] for a, b in pairwise(shapes))
        return follow and sizes == [shape[outputs] for shape in shapes]

    if fits(0) != fits(1):
        return fits(0)
    if fits(0) and "outputs_first" not in layers[0]:
        raise ValueError(
            "the matrices fit either way round; name them `.weight` for [outputs, inputs], or "
            "`/kernel` for [inputs, outputs]"
        )
    return bool(layers[0].get("outputs_first"))  # where neither fits, `from_arrays` says why
