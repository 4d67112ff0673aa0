"""Sub-policies that read only the inputs that vary along one stretch of a trajectory.

Whatever stayed the same along a stretch, such as the place where a manoeuvre was made, says which
behaviour to show and not how. Fixing those inputs makes the policy show it anywhere.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jaxskills.dec_options.evidence import Evidence, spread
from jaxskills.dec_options.network import Network
from jaxskills.hardware import in_batches

STARTS = 128  # the most stretches of one length that are tried for a policy
LENGTHS = 8  # and the most lengths
_BATCH = 64


class Blinkers(NamedTuple):
    read: NDArray[np.bool_]  # [sub-policies, inputs]
    fixed: NDArray[np.float32]  # [sub-policies, inputs] the values of the others


def blinkers(evidence: Evidence, task: int, longest: int) -> Blinkers:
    """The distinct ones that the stretches of a task's episodes give."""
    obs, steps = (x[evidence.task == task] for x in (evidence.obs, evidence.lengths))
    found = [np.full((1, obs.shape[-1]), np.inf, np.float32)]  # infinity marks an input as read
    for length in 2 + spread(min(longest, steps.max()) - 1, LENGTHS):
        starts = np.argwhere(np.arange(obs.shape[1]) + length <= steps[:, None])
        stretch = sliding_window_view(obs, length, axis=1)[*starts[spread(len(starts), STARTS)].T]
        found.append(np.where(np.ptp(stretch, axis=-1) > 0, np.inf, stretch[..., 0]))
    rows = np.unique(np.concatenate(found), axis=0)
    return Blinkers(np.isinf(rows), np.where(np.isinf(rows), 0, rows))


def greedy_actions(network: Network, worn: Blinkers, obs: NDArray[np.float32]) -> NDArray[np.int32]:
    """What each does on each observation, [sub-policies, observations]."""
    return in_batches(lambda *x: _greedy_actions(network, *x, obs), _BATCH, worn.read, worn.fixed)


@jax.jit
def _greedy_actions(
    network: Network, read: jax.Array, fixed: jax.Array, obs: jax.Array
) -> jax.Array:
    return lax.map(lambda x: network(jnp.where(x[0], obs, x[1])).argmax(axis=-1), (read, fixed))
