"""Finding sub-policies worth scoring in a network with too many to enumerate.

An option is useful where it reproduces a run of actions that recurs. So each recurring run becomes
a target, and gradient descent looks for a mask that takes those actions wherever the run occurs.
Every mask met on the way is a candidate, and selection judges them as it does enumerated ones.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jaxskills.agents.networks import pick
from jaxskills.dec_options.evidence import Evidence
from jaxskills.dec_options.network import FREE, Network

TARGETS = 64
STEPS = 60
_LEARNING_RATE = 0.2


def recurring_runs(actions: NDArray[np.integer], longest: int) -> NDArray[np.bool_]:
    """The steps of each of the action sequences that save most decisions, [TARGETS, all steps]."""
    steps = np.pad(actions, [(0, 0), (0, 1)], constant_values=-1).ravel()
    found = []
    for length in range(2, min(longest, actions.shape[1]) + 1):
        windows = sliding_window_view(steps, length)
        starts = np.flatnonzero((windows >= 0).all(axis=1))
        _, run, counts = np.unique(windows[starts], axis=0, return_inverse=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:TARGETS]
        # A run that occurs once saves nothing on a task that it was not found in.
        found += [
            ((counts[i] - 1) * (length - 1) / length, starts[run == i], length) for i in commonest
        ]
    targets = np.zeros((TARGETS, len(steps)), bool)
    for target, (_, starts, length) in zip(
        targets, sorted(found, key=lambda x: -x[0]), strict=False
    ):
        target[starts[:, None] + np.arange(length)] = True
    return targets.reshape(TARGETS, len(actions), -1)[..., :-1].reshape(TARGETS, -1)


def search_masks(
    key: jax.Array, network: Network, evidence: Evidence, targets: NDArray[np.bool_]
) -> NDArray[np.int8]:
    """Distinct masks, [masks, units], from the whole policy onwards."""
    obs = evidence.obs.reshape(-1, evidence.obs.shape[-1])
    met = np.asarray(_descend(key, network, obs, evidence.actions.ravel(), targets))
    masks = np.vstack([np.full(network.units, FREE, np.int8), *met])
    return masks[np.unique(masks.view(f"V{network.units}"), return_index=True)[1]]


@jax.jit
def _descend(
    key: jax.Array, network: Network, obs: jax.Array, actions: jax.Array, targets: jax.Array
) -> jax.Array:
    optimiser = optax.adam(_LEARNING_RATE)

    def loss(preferences: jax.Array, target: jax.Array) -> jax.Array:
        # The pass forward uses the preferred modes, and the pass back their softmax.
        soft = jax.nn.softmax(preferences)
        shares = jax.nn.one_hot(preferences.argmax(axis=-1), 3) + soft - lax.stop_gradient(soft)
        log_probs = jax.nn.log_softmax(network.blend(obs, shares))
        return -pick(log_probs, actions) @ target

    def descend(start: tuple[jax.Array, jax.Array]) -> jax.Array:
        def step(carry: tuple[jax.Array, optax.OptState], _: None) -> tuple[Any, jax.Array]:
            change, state = optimiser.update(jax.grad(loss)(carry[0], start[1]), carry[1])
            return (carry[0] + change, state), jnp.int8(carry[0].argmax(axis=-1))

        return lax.scan(step, (start[0], optimiser.init(start[0])), length=STEPS)[1]

    preferences = jax.random.normal(key, (len(targets), network.units, 3)).at[..., FREE].add(1)
    return lax.map(descend, (preferences, jnp.float32(targets)), batch_size=8)
