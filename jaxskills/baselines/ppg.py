"""Phasic policy gradient (Cobbe et al. 2021), in its variant with one network."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxskills.agents.deep import gradients
from jaxskills.agents.deep.acting import Rollout
from jaxskills.agents.deep.gradients import Data, Learner, pick_rows
from jaxskills.agents.deep.network import Heads, Network
from jaxskills.agents.deep.policy import Outputs, Policy
from jaxskills.agents.networks import masked
from jaxskills.agents.settings import register_settings
from jaxskills.hyperparameters import PPG

register_settings(PPG)


@dataclass(frozen=True)
class Phasic(Policy):
    """The critic's error does not reach the encoder. An auxiliary critic's does, in its phase."""

    def heads(self, choices: int) -> Heads:
        return {"policy": (choices, 0.1), "value": (1, 0.1), "auxiliary": (1, 0.1)}

    def outputs(self, network: Network, inputs: jax.Array) -> Outputs:
        hidden = network.embed(network.encode(inputs))
        outputs = {name: network.head(name, hidden) for name in ("policy", "auxiliary")}
        return outputs | {"value": network.head("value", lax.stop_gradient(hidden))}


class _Kept(NamedTuple):
    inputs: jax.Array  # [ticks, slots, ...]
    mask: jax.Array  # [ticks * slots, choices]
    target: jax.Array  # [ticks * slots]
    logits: Any = None  # like `mask`, when the phase began


class AuxiliaryPhase:
    """Keeps each rollout, and after `period` of them fits the critics while the policy holds."""

    def __init__(self, settings: PPG) -> None:
        self._settings = settings
        self._kept: list[tuple[_Kept, np.ndarray]] = []  # each with its valid rows

    def __call__(
        self, rng: np.random.Generator, learner: Learner, rollout: Rollout, data: Data, left: float
    ) -> Iterator[None]:
        settings, network = self._settings, learner.network
        one = _Kept(jnp.copy(rollout.steps.before.obs), data.mask, data.value + data.advantage)
        self._kept.append((one, np.flatnonzero(rollout.steps.valid)))
        if len(self._kept) < settings.period:
            return
        size = gradients.piece_size(settings.auxiliary_batch, network.kind)
        kept = [(x._replace(logits=_logits(network, x.inputs)), rows) for x, rows in self._kept]
        self._kept = []
        for _ in range(settings.auxiliary_epochs):
            # A piece is from one rollout, and a minibatch mixes pieces from several.
            pieces = [
                (one, rows)
                for one, valid in kept
                for rows in np.split(rng.permutation(valid), range(size, len(valid), size))
            ]
            order, each = rng.permutation(len(pieces)), max(settings.auxiliary_batch // size, 1)
            for first in range(0, len(order), each):
                chosen = [pieces[i] for i in order[first : first + each]]
                weight = np.float32(1 / sum(len(rows) for _, rows in chosen))
                steps = (
                    partial(_gradient, x, gradients.padded(rows, size), weight)
                    for x, rows in chosen
                )
                yield from learner.descend(steps, left if settings.anneal else 1)


def auxiliary_loss(outputs: Outputs, mask: Any, logits: Any, target: Any, clone: Any) -> jax.Array:
    """Both critics' errors, and the divergence from the policy of `logits`, [rows]."""
    old, new = (jax.nn.log_softmax(masked(x, mask)) for x in (logits, outputs["policy"]))
    errors = sum((outputs[name][:, 0] - target) ** 2 for name in ("value", "auxiliary"))
    return errors / 2 + clone * (jnp.exp(old) * (old - new) * mask).sum(axis=-1)


@jax.jit
def _logits(network: Network, inputs: jax.Array) -> jax.Array:
    return lax.collapse(lax.map(partial(network.output, "policy"), inputs), 0, 2)


@jax.jit
def _gradient(
    kept: _Kept, rows: jax.Array, weight: jax.Array, network: Network, settings: PPG
) -> jax.Array:
    real, rows = rows >= 0, jnp.maximum(rows, 0)

    def objective(network: Network) -> jax.Array:
        outputs = Phasic().outputs(network, pick_rows(kept.inputs, rows))
        old = kept.mask[rows], kept.logits[rows], kept.target[rows]
        return weight * auxiliary_loss(outputs, *old, settings.clone).sum(where=real)

    return ravel_pytree(jax.grad(objective)(network))[0]
