"""Clustering fractures with HDBSCAN, and scoring the clusters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from jaxskills.hyperparameters import DeepFracos, Fracos

# Up to this many fractures, a matrix of all distances is the quickest way to cluster.
_MATRIX_LIMIT = 4000
# HDBSCAN's time is quadratic, so it sees a sample of this many fractures at the most.
MAX_CLUSTERED = 8000


class Clustering(NamedTuple):
    label: NDArray[np.integer]  # [fractures] from 0, or -1 for noise
    fitted: NDArray[np.integer]  # [points] the fractures that HDBSCAN was given
    model: Any  # the fitted `hdbscan.HDBSCAN`


def encode(
    obs: NDArray[np.floating], chain: NDArray[np.integer], action_weight: float
) -> NDArray[np.float32]:
    """Fractures as points: the features, then a one-hot code for each place in the chain."""
    codes = [action_weight * (place[:, None] == np.unique(place)) for place in chain.T]
    return np.concatenate([obs, *codes], axis=1, dtype=np.float32)


def sample(count: int, most: int) -> NDArray[np.integer]:
    """Up to `most` of `count` positions, rising. The draw is always the same."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def nearest(points: NDArray[np.floating], others: NDArray[np.floating]) -> NDArray[np.integer]:
    """For each point, the position of the nearest of `others`."""
    from sklearn.metrics import pairwise_distances_argmin

    return pairwise_distances_argmin(points, others)


def cluster(points: NDArray[np.floating], min_cluster_size: int) -> Clustering:
    """HDBSCAN on the points or on a sample, whose nearest member then labels each of the rest."""
    if len(points) <= MAX_CLUSTERED:
        return _cluster_all(points, min_cluster_size)
    rows = sample(len(points), MAX_CLUSTERED)
    label, fitted, model = _cluster_all(points[rows], min_cluster_size)
    rest = label[nearest(points, points[rows])]
    rest[rows] = label
    return Clustering(rest, rows[fitted], model)


def _cluster_all(points: NDArray[np.floating], min_cluster_size: int) -> Clustering:
    """HDBSCAN with the paper's `min_samples` of 1. Equal points always share a label."""
    from hdbscan import HDBSCAN  # which takes a second to import

    # HDBSCAN's densities are infinite on equal points, so they get a little jitter. It can split
    # a heap of jittered copies, so it gets no more of them than make one cluster.
    rows = np.ascontiguousarray(points + 0.0).view(f"V{points.itemsize * points.shape[1]}")
    _, first, group = np.unique(rows.ravel(), return_index=True, return_inverse=True)
    order = np.argsort(group, kind="stable")
    copy_number = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    fitted = np.sort(order[copy_number < min_cluster_size])
    size = np.abs(points).max() or 1.0
    jitter = np.random.default_rng(0).normal(0, 1e-6 * size, (len(fitted), points.shape[1]))
    model = HDBSCAN(
        min_cluster_size=min_cluster_size,
        min_samples=1,
        algorithm="generic" if len(fitted) <= _MATRIX_LIMIT else "prims_kdtree",
    ).fit(points[fitted] + jitter)
    return Clustering(model.labels_[np.searchsorted(fitted, first)][group], fitted, model)


def extents(model: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each cluster, the distance within which membership is full, and that where it ends."""
    model.generate_prediction_data()
    data = model.prediction_data_
    birth = dict(zip(data.cluster_tree["child"], data.cluster_tree["lambda_val"], strict=True))
    nodes = [node for _, node in sorted(data.reverse_cluster_map.items())]
    full, end = 1 / np.array([(data.max_lambdas[node], birth[node]) for node in nodes]).T
    return full, end


def usefulness(
    label: NDArray[np.integer],
    episode: NDArray[np.integer],
    decisions: NDArray[np.integer],
    settings: Fracos | DeepFracos,
    task: NDArray[np.integer] | None = None,
) -> NDArray[np.float64]:
    """Each cluster's expected usefulness (equation 3), [clusters].

    Args:
        label: [fractures] the cluster of each successful fracture, or -1.
        episode: [fractures] the episode that each came from.
        decisions: [episodes] the length of every episode, successful or not.
        task: [episodes] from 0. By default each is its own.
    """
    clusters = int(label.max()) + 1
    member = label >= 0
    (used, by), counts = np.unique([label[member], episode[member]], axis=1, return_counts=True)
    task = np.arange(len(decisions)) if task is None else task
    appears = np.unique([used, task[by]], axis=1)[0]
    appearance = (np.bincount(appears, minlength=clusters) + 1) / (task.max() + 3)
    frequency = np.bincount(used, counts, clusters) / len(label)
    nats = np.bincount(used, entr(counts / decisions[by]), clusters)
    entropy = nats / np.log(clusters) if clusters > 1 else 0 * nats
    weights = settings.appearance_weight, settings.frequency_weight, settings.entropy_weight
    return np.asarray(np.dot(weights, [appearance, frequency, entropy]) / 3)


def most_useful(
    label: NDArray[np.integer], score: NDArray[np.floating], options: int
) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """The clusters that become options, best first, and each fracture's option or -1."""
    top = np.argsort(-score, kind="stable")[:options]
    rank = np.full(len(score) + 1, -1)  # the last entry serves the label -1
    rank[top] = np.arange(len(top))
    return top, rank[label]


def sizes(
    option: NDArray[np.integer], length: NDArray[np.integer], options: int
) -> tuple[NDArray[np.integer], NDArray[np.floating]]:
    """Each option's fractures, and their mean length."""
    kept = option >= 0
    count = np.bincount(option[kept], minlength=options)
    return count, np.bincount(option[kept], length[kept], options) / np.maximum(count, 1)
