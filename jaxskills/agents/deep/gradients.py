"""PPO's update, as a series of small programs that Python dispatches one by one.

On a CPU, pieces whose activations fit the cache are three times as quick as a whole minibatch,
and the cores share them. On an accelerator, they fill the gaps in which the host steps the world.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray

from jaxskills import hardware, parallel
from jaxskills.agents import networks, ppo
from jaxskills.agents.deep.acting import Rollout
from jaxskills.agents.deep.network import Network
from jaxskills.agents.deep.policy import Outputs, Picks, Policy
from jaxskills.hyperparameters import DeepPPO

_CPU_PIECES = {"none": 256, "mlp": 256, "small": 64, "nature": 32, "strided": 32, "impala": 8}
_DEVICE_PIECE = 512
_MOST_REWARD = 10  # per primitive step, once scaled


class Data(NamedTuple):
    """A rollout's decisions, [ticks * slots]. Only the rows that were `valid` are used."""

    mask: jax.Array
    picks: Picks
    value: jax.Array
    advantage: jax.Array


class Learner:
    """A network and its optimiser."""

    def __init__(self, network: Network, optimiser_state: Any, settings: DeepPPO) -> None:
        self.network, self.optimiser_state = jax.device_put((network, optimiser_state))
        self.settings, self._traced = settings, jax.device_put(settings)
        # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each
        # piece's scratch memory comes anew from the kernel, which can take as long as its work.
        np.empty(31 * 2**20, np.uint8)

    def descend(self, pieces: Iterable[Callable[..., jax.Array]], scale: float) -> Iterator[None]:
        """One step on the sum of the pieces' gradients. Yields after dispatching each."""

        def run(piece: Callable[..., jax.Array]) -> jax.Array:
            gradient = piece(self.network, self._traced)
            return gradient.block_until_ready() if threads else gradient

        threads, total = parallel.uses_threads(), None
        # They are added in order, so the number of cores does not change the result.
        for gradient in parallel.on_cores(run, pieces) if threads else map(run, pieces):
            total = gradient if total is None else _add(total, gradient)
            yield
        self.network, self.optimiser_state = _descend(
            self.network, self.optimiser_state, total, self._traced, np.float32(scale)
        )

    def improve(
        self, rng: np.random.Generator, policy: Policy, rollout: Rollout, data: Data, left: float
    ) -> Iterator[None]:
        """PPO's epochs over a rollout, with the share `left` of the budget still to come."""
        settings, valid = self.settings, np.flatnonzero(rollout.steps.valid)
        most = rollout.value.size // settings.minibatches
        size = piece_size(most, self.network.kind)
        room = -(-most // size) * size  # for whole pieces
        entropy = np.float32(left if settings.anneal_entropy else 1)
        inputs = rollout.steps.before.obs
        for _ in range(settings.epochs):
            for rows in filter(len, np.array_split(rng.permutation(valid), settings.minibatches)):
                batch = _minibatch(data, padded(rows, room), entropy, settings.standardise)
                pieces = (
                    partial(_gradient, policy, size, inputs, batch, np.int32(first))
                    for first in range(0, len(rows), size)
                )
                yield from self.descend(pieces, left if settings.anneal else 1)


def piece_size(rows: int, encoder: str) -> int:
    """How many of a minibatch's rows are differentiated at once."""
    return min(rows, _CPU_PIECES[encoder] if hardware.on_cpu() else _DEVICE_PIECE)


def padded(rows: NDArray[np.integer], size: int) -> NDArray[np.int32]:
    return np.pad(rows.astype(np.int32), (0, size - len(rows)), constant_values=-1)


def pick_rows(inputs: jax.Array, rows: jax.Array) -> jax.Array:
    """Rows of [ticks, slots, ...], numbered as if the first two axes were one."""
    return inputs[rows // inputs.shape[1], rows % inputs.shape[1]]


@jax.jit
def prepare(rollout: Rollout, reward_scale: jax.Array, gae_lambda: jax.Array) -> Data:
    steps, picks, value, next_value = rollout
    most = _MOST_REWARD * steps.outcome.length
    reward = jnp.clip(steps.outcome.reward / reward_scale, -most, most)
    steps = steps._replace(outcome=steps.outcome._replace(reward=reward))
    advantage = ppo.advantages(steps, value, next_value, gae_lambda)
    picks = picks._replace(drawn=picks.drawn & steps.valid[..., None])
    data = Data(steps.before.mask, picks, value, advantage)
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2), data)


class Minibatch(NamedTuple):
    rows: jax.Array  # [rows]
    data: Data  # [rows]
    advantage: jax.Array  # [rows, draws] standardised among the rows that made each draw
    weight: jax.Array  # [rows, draws] which add up to 1 over those rows
    entropy: jax.Array  # [rows] the share of the entropy bonus that is left


@partial(jax.jit, static_argnames="standardise")
def _minibatch(data: Data, rows: jax.Array, entropy: jax.Array, standardise: str) -> Minibatch:
    some = jax.tree.map(lambda x: x[rows], data)
    each_draw = jax.vmap(ppo.standardised, (None, 1), 1)
    advantage, weight = each_draw(some.advantage, some.picks.drawn & (rows >= 0)[:, None])
    if standardise == "rollout":
        advantage = each_draw(data.advantage, data.picks.drawn)[0][rows]
    return Minibatch(jnp.maximum(rows, 0), some, advantage, weight, jnp.full(len(rows), entropy))


def row_loss(policy: Policy, settings: DeepPPO, outputs: Outputs, row: Minibatch) -> jax.Array:
    """One decision's share of PPO's objective, with a clipped term for each of its draws."""
    mask, picks, old_value, raw_advantage = row.data
    value, target = outputs["value"][0], old_value + raw_advantage
    clipped = old_value + jnp.clip(value - old_value, -settings.clip, settings.clip)
    error = jnp.maximum((value - target) ** 2, settings.clip_value * (clipped - target) ** 2)
    extra = policy.extra_loss(outputs, picks, raw_advantage)
    loss = row.weight[-1] * (settings.value_weight * error + extra)
    for draw, bonus in enumerate(policy.entropy_weights(settings)):
        logits = policy.logits(outputs, mask, picks.pick, draw)
        pick, log_prob = picks.pick[draw], picks.log_prob[draw]
        gain, entropy = ppo.gain(logits, pick, log_prob, row.advantage[draw], settings.clip)
        loss -= row.weight[draw] * (gain + row.entropy * bonus * entropy)
    return loss


@partial(jax.jit, static_argnums=(0, 1))
def _gradient(
    policy: Policy,
    size: int,
    inputs: jax.Array,
    batch: Minibatch,
    first: jax.Array,
    network: Network,
    settings: DeepPPO,
) -> jax.Array:
    piece = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), batch)

    def objective(network: Network) -> jax.Array:
        outputs = policy.outputs(network, pick_rows(inputs, piece.rows))
        return jax.vmap(partial(row_loss, policy, settings))(outputs, piece).sum()

    return ravel_pytree(jax.grad(objective)(network))[0]


_add = jax.jit(jnp.add, donate_argnums=0)


@jax.jit
def new_optimiser(network: Network, settings: DeepPPO) -> Any:
    return networks.trainable(ravel_pytree(network)[0], settings).optimiser_state


@jax.jit
def _descend(
    network: Network, state: Any, gradient: jax.Array, settings: DeepPPO, scale: jax.Array
) -> tuple[Network, Any]:
    vector, unravel = ravel_pytree(network)
    now = networks.Trainable(vector, state)
    vector, state = networks.descend(now, gradient, settings, scale)
    return unravel(vector), state
