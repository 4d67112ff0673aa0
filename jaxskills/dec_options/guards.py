"""Where a sub-policy's evidence ends, and with it the option.

A sub-policy was chosen for matching some trajectories, and nothing vouches for it in states unlike
theirs. Neither rule here stops it on those trajectories, so the Levin loss stays as it is.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import NDArray
from scipy.special import gammaln

from jaxskills.dec_options.evidence import Evidence
from jaxskills.hardware import random_bits
from jaxskills.options import register

SIGNIFICANCE = 0.01


@register("dec_options/guard")
class Guard(struct.PyTreeNode):
    """The preconditions of each action, and the inputs that no trajectory varied."""

    low: Any  # [actions, inputs] minus infinity where there is no bound
    high: Any  # [actions, inputs]
    watched: Any  # [inputs]

    def allows(self, obs: jax.Array) -> jax.Array:
        """The actions whose preconditions hold, [actions]."""
        return ((self.low <= obs) & (obs <= self.high)).all(axis=-1)

    def checksum(self, obs: jax.Array) -> jax.Array:
        """A number that changes when a watched input does, which spares a cursor the inputs."""
        bits = jnp.where(obs == 0, 0, jnp.float32(obs).view(jnp.uint32))  # -0 is no change
        return (random_bits(bits, jnp.arange(len(obs))) * self.watched).sum(dtype=jnp.uint32)


def fit(evidence: Evidence, actions: int, preconditions: bool, surprise: bool) -> Guard | None:
    """The guard of some trajectories, or None without either rule."""
    if not (preconditions or surprise):
        return None
    episode, step = np.nonzero(evidence.actions >= 0)
    rows = evidence.task[episode], evidence.actions[episode, step], evidence.obs[episode, step]
    # A task that does the same thing again has shown nothing new.
    distinct = np.unique(np.column_stack(rows).astype(np.float32), axis=0)
    action, obs = distinct[:, 1], distinct[:, 2:]
    high, low = np.full((2, actions, obs.shape[1]), np.inf, np.float32)
    for taken in np.unique(action).astype(int) if preconditions else ():
        high[taken], low[taken] = (_ceiling(x, action == taken) for x in (obs, -obs))
    return Guard(-low, high, (np.ptp(obs, axis=0) == 0) & surprise)


def _ceiling(obs: NDArray[np.floating], taken: NDArray[np.bool_]) -> NDArray[np.floating]:
    """Each input's highest value under an action, where chance does not explain it, [inputs].

    This is Fisher's exact test: were the action independent of the input, how likely is it that
    none of the steps with higher values would have taken it?
    """
    top = obs[taken].max(axis=0)
    steps, others, above = len(obs), (~taken).sum(), (obs > top).sum(axis=0)

    def log_draws(pool: Any) -> Any:
        return gammaln(pool + 1) - gammaln(pool - above + 1)

    return np.where(log_draws(others) - log_draws(steps) <= np.log(SIGNIFICANCE), top, np.inf)
