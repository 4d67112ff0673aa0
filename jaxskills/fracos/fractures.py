"""Fractures, and the space in which they are compared."""

import math
from typing import Any, NamedTuple

import numpy as np
from flax import struct
from numpy.typing import NDArray

from jaxskills.agents.trajectories import Trajectories
from jaxskills.fracos.clusters import sample
from jaxskills.options import register

_MOST_WEIGHED = 50_000  # fractures that relevance is measured on


class Fractures(NamedTuple):
    """Observations, each with the chain of choices that followed it (equation 1)."""

    decision: NDArray[np.integer]  # [fractures] where each starts in the trajectories
    obs: NDArray[np.floating]  # [fractures, features]
    chain: NDArray[np.integer]  # [fractures, chain_length]
    length: NDArray[np.integer]  # [fractures] in primitive steps


def cut(trajectories: Trajectories, successful: NDArray[np.bool_], chain_length: int) -> Fractures:
    """Every fracture of the successful episodes. None spans two episodes."""
    episode = trajectories.episode
    first = np.arange(max(len(episode) - chain_length + 1, 0))
    first = first[
        (episode[first] == episode[first + chain_length - 1]) & successful[episode[first]]
    ]
    chain = first[:, None] + np.arange(chain_length)
    obs = trajectories.obs[first].reshape(len(first), math.prod(trajectories.obs.shape[1:]))
    return Fractures(first, obs, trajectories.choice[chain], trajectories.length[chain].sum(axis=1))


@register("fracos/embedding")
class Embedding(struct.PyTreeNode):
    """The space where observations are compared: each feature shifted and scaled."""

    centre: Any  # [features]
    scale: Any  # [features]

    def __call__(self, obs: Any) -> Any:
        return (obs - self.centre) * self.scale


def raw(fractures: Fractures) -> Embedding:
    """The observations' own distances. Centring only spares float32's precision."""
    centre = fractures.obs.mean(axis=0, dtype=np.float64).astype(np.float32)
    return Embedding(centre, np.ones_like(centre))


def by_relevance(fractures: Fractures) -> Embedding:
    """Standardise each feature, then weight it by how well it tells the chains apart.

    The weight is the share of the feature's variance that the chain explains, less what chance
    would explain (an adjusted correlation ratio). The features' variances then add up to 1.
    """
    rows = sample(len(fractures.obs), _MOST_WEIGHED)
    obs, chain = fractures.obs[rows].astype(np.float64), fractures.chain[rows]
    varies = np.ptp(obs, axis=0) > 0
    centre, spread = obs.mean(axis=0), np.where(varies, obs.std(axis=0), 1)
    _, group, sizes = np.unique(chain, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), obs.shape[1]))
    np.add.at(sums, group, (obs - centre) / spread)
    explained = (sums**2 / sizes[:, None]).sum(axis=0) / len(obs)
    adjusted = 1 - (1 - explained) * (len(obs) - 1) / max(len(obs) - len(sizes), 1)
    # The floor gives equal weights where no feature explains anything.
    weight = np.clip(adjusted, 1e-6, 1) * varies
    scale = weight / max(np.linalg.norm(weight), 1e-6) / spread
    return Embedding(centre.astype(np.float32), scale.astype(np.float32))
