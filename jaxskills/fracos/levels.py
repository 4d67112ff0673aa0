"""From one round of trajectories to one level of options."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxskills.agents.trajectories import Trajectories
from jaxskills.fracos import clusters, fractures
from jaxskills.fracos.fractures import Embedding
from jaxskills.fracos.hierarchy import Hierarchy
from jaxskills.fracos.initiation import Nearest, Strength
from jaxskills.hyperparameters import Fracos

MAX_REMEMBERED = 8192  # fractures of a level that its options compare a state with


class Level(NamedTuple):
    embedding: Embedding | None  # None until some level has had fractures
    initiation: Nearest | Strength
    usefulness: NDArray[np.floating]  # [options_per_level]
    fractures: NDArray[np.integer]  # [options_per_level]
    mean_length: NDArray[np.floating]  # [options_per_level]
    member: NDArray[np.integer]  # [decisions] the option of the fracture that starts there, or -1
    why_empty: str | None = None


def find_level(
    trajectories: Trajectories,
    success_return: float | None,
    settings: Fracos,
    embedding: Embedding | None = None,
) -> Level:
    """Cluster the successful fractures, and make options of the most useful clusters.

    Pass the `embedding` of the level below: chains of options are too varied to learn one from.
    """
    successful = trajectories.successful(success_return)
    found = fractures.cut(trajectories, successful, settings.chain_length)
    empty = _empty_level(trajectories, settings)._replace(embedding=embedding)
    if not successful.any():
        needed = "ended its task" if trajectories.success is None else "succeeded"
        needed = needed if success_return is None else f"returned {success_return:g}"
        best = trajectories.returns.max()
        return empty._replace(why_empty=f"no trajectory {needed}; the best return was {best:.3g}")
    no_cluster = f"{len(found.obs)} fractures form no cluster of {settings.min_cluster_size}"
    if len(found.obs) <= settings.min_cluster_size:
        return empty._replace(why_empty=no_cluster)

    if embedding is None:
        embed = fractures.by_relevance if settings.features == "relevance" else fractures.raw
        embedding = embed(found)
    obs = embedding(found.obs.astype(np.float32))
    points = clusters.encode(obs, found.chain, settings.action_weight)
    label, fitted, model = clusters.cluster(points, settings.min_cluster_size)
    if label.max() < 0:
        return empty._replace(embedding=embedding, why_empty=no_cluster)

    decisions = np.bincount(trajectories.episode, minlength=len(successful))
    episode = trajectories.episode[found.decision]
    score = clusters.usefulness(label, episode, decisions, settings, trajectories.tasks)
    size = settings.options_per_level
    top, option = clusters.most_useful(label, score, size)

    initiation: Nearest | Strength
    if settings.initiation == "nearest":
        rows = clusters.sample(len(option), MAX_REMEMBERED * len(option) // (option >= 0).sum())
        initiation = Nearest.fit(obs[rows], found.chain[rows], option[rows])
    else:
        full, end = (x[label[fitted]] for x in clusters.extents(model))
        seen = obs[fitted], found.chain[fitted], option[fitted]
        initiation = Strength.fit(*seen, full, end, settings.action_weight, settings.min_strength)
    member = np.full(len(trajectories.choice), -1)
    member[found.decision] = option
    usefulness = np.pad(score[top], (0, size - len(top)))
    return Level(
        embedding, initiation, usefulness, *clusters.sizes(option, found.length, size), member
    )


def stack(
    levels: list[Level], depth: int, like: Trajectories, num_actions: int, settings: Fracos
) -> Hierarchy:
    """The option set of `levels`, with empty ones on top up to `depth`."""

    def join(*arrays: NDArray[np.generic]) -> NDArray[np.generic]:
        shape = np.max([x.shape for x in arrays], axis=0).astype(int)
        joined = np.full((len(arrays), *shape), -1, arrays[0].dtype)
        for level, array in enumerate(arrays):
            joined[level, ...][tuple(slice(size) for size in array.shape)] = array
        return joined

    zeros = np.zeros(like.obs[0].size, np.float32)
    embedding = levels[-1].embedding or Embedding(zeros, zeros)
    levels = levels + [_empty_level(like, settings)] * (depth - len(levels))
    parts = [(x.initiation, x.usefulness, x.fractures, x.mean_length) for x in levels]
    initiation, usefulness, sizes, mean_length = jax.tree.map(join, *parts)
    fields = num_actions, embedding, initiation, usefulness, sizes, mean_length
    return jax.device_put(Hierarchy(*fields, settings.chain_length, obs_shape=like.obs.shape[1:]))


def _empty_level(like: Trajectories, settings: Fracos) -> Level:
    obs, chain = np.zeros((0, like.obs[0].size)), np.zeros((0, settings.chain_length), int)
    option, extent = np.zeros(0, int), np.zeros(0)
    initiation = (
        Nearest.fit(obs, chain, option)
        if settings.initiation == "nearest"
        else Strength.fit(obs, chain, option, extent, extent, 0, 1)
    )
    zeros = np.zeros(settings.options_per_level)
    return Level(None, initiation, zeros, zeros.astype(int), zeros, np.full(len(like.choice), -1))
