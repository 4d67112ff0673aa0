"""Fractures in two dimensions: Figures 1 and 12, and the clusterers of appendix A.16."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnax
import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn import cluster, metrics
from sklearn.mixture import GaussianMixture

import envs_jax
from jaxskills import datasets, dec_options, options
from jaxskills.agents import ppo
from jaxskills.analysis.rankings import solved_rooms
from jaxskills.fracos import clusters, fractures
from jaxskills.hyperparameters import PPO
from jaxskills.studies.navigation.transfer import ENV
from jaxskills.studies.seeding import key_for

POINTS = 2000  # fractures of each agent, at the most
_CARTPOLE_PPO = PPO(learning_rate=0.003, entropy=0.01)
_LANDER_PPO = PPO(16, 128, 10, 8, (64, 64), (64, 64), learning_rate=0.002, entropy=0.01)
_CONTROL: dict[str, tuple[Callable[[], tuple[Any, Any]], PPO, int]] = {
    "cartpole": (lambda: gymnax.make("CartPole-v1"), _CARTPOLE_PPO, 100_000),
    "lunarlander": (lambda: envs_jax.from_gymnasium("LunarLander-v3"), _LANDER_PPO, 600_000),
}
CLUSTERERS: dict[str, tuple[str, Sequence[float], Callable[..., Any]]] = {
    "HDBSCAN": ("min_cluster_size", (5, 15, 50), partial(cluster.HDBSCAN, copy=True)),
    "DBSCAN": ("eps", (0.2, 0.5, 1.5), cluster.DBSCAN),
    "MeanShift": ("bandwidth", (1, 2, 5), partial(cluster.MeanShift, bin_seeding=True)),
    "OPTICS": ("min_samples", (5, 15, 50), cluster.OPTICS),
    "KMeans": ("n_clusters", (10, 20, 50), partial(cluster.KMeans, random_state=0)),
    "GaussianMixture": ("n_components", (10, 20, 50), partial(GaussianMixture, random_state=0)),
}


def episodes(world: str, seed: int, trained: bool) -> datasets.Trajectories:
    key = key_for(seed, world, "analysis")
    if world not in _CONTROL:
        tasks, solved = solved_rooms(world, seed)
        first = jax.tree.map(lambda x: x[0], tasks)
        return solved.trajectories if trained else datasets.record(key, ENV, first, None, 32)
    make, learner, budget = _CONTROL[world]
    env, params = make()
    if not trained:
        return datasets.record(key, env, params, None, 128)
    result = ppo.train(key, options.semi_mdp(env, params), learner, budget)
    return datasets.record(key, env, params, dec_options.from_flax(result.params), 20)


@cache
def embedded(world: str, seed: int, trained: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """UMAP's [fractures, 2] of chains of two, each one's chain, and the agent's mean return."""
    from umap.umap_ import UMAP  # which takes long to import

    seen = episodes(world, seed, trained)
    found = fractures.cut(seen, np.ones(len(seen.returns), bool), 2)
    rows = clusters.sample(len(found.obs), POINTS)
    points = clusters.encode(found.obs[rows], found.chain[rows], 1.0)
    with warnings.catch_warnings(action="ignore"):  # of repeated points, which are the normal case
        places = UMAP(random_state=seed, n_jobs=1, init="pca").fit_transform(points)
    chain = np.unique(found.chain[rows], axis=0, return_inverse=True)[1]
    return places, chain, float(seen.returns.mean())


def scores(places: np.ndarray, label: np.ndarray) -> dict[str, Any]:
    """The silhouette leaves out noise, and needs two clusters."""
    kept, count = label >= 0, len(np.unique(label[label >= 0]))
    defined = 1 < count < kept.sum()
    silhouette = float(metrics.silhouette_score(places[kept], label[kept])) if defined else None
    return {"clusters": count, "noise": float(1 - kept.mean()), "silhouette": silhouette}


def umap(folder: Path, seed: int, worlds: Sequence[str]) -> dict[str, Any]:
    """Trained and random agents' fractures in each world."""
    figure = Figure(figsize=(max(3.4 * len(worlds), 5), 7.2), layout="constrained")
    numbers: dict[str, Any] = {}
    for axes, world in zip(figure.subplots(2, len(worlds), squeeze=False).T, worlds, strict=True):
        for ax, agent in zip(axes, ("trained", "random"), strict=True):
            places, chain, mean_return = embedded(world, seed, agent == "trained")
            _scatter(ax, places, chain, f"{world}, {agent}\nmean return {mean_return:.3g}")
            label = cluster.HDBSCAN(15, copy=True).fit_predict(places)
            numbers.setdefault(world, {})[agent] = {"return": mean_return} | scores(places, label)
    figure.supxlabel("Each point is a fracture, coloured by its two actions.", fontsize=9)
    figure.savefig(folder / "umap.png", dpi=100)
    return numbers


def clusterers(folder: Path, seed: int) -> dict[str, Any]:
    """Six clusterers, at three values each, on Nine Rooms' embedded fractures."""
    places = embedded("nine-rooms", seed, True)[0]
    figure = Figure(figsize=(2.9 * len(CLUSTERERS), 9.4), layout="constrained")
    numbers, columns = {}, figure.subplots(3, len(CLUSTERERS)).T
    for axes, (name, (setting, values, make)) in zip(columns, CLUSTERERS.items(), strict=True):
        for ax, value in zip(axes, values, strict=True):
            label = make(**{setting: value}).fit_predict(places)
            title = f"{name}, {setting}={value}"
            row = numbers[title] = scores(places, label)
            title += f"\n{row['clusters']} clusters, {row['noise']:.0%} noise"
            _scatter(ax, places, label, title)
    figure.supxlabel("Colours tell clusters apart, and repeat. Noise is black.", fontsize=9)
    figure.savefig(folder / "clusterers.png", dpi=90)
    return numbers


def _scatter(ax: Any, places: np.ndarray, label: np.ndarray, title: str) -> None:
    shades = colormaps["tab20"](label * 2 % 20 + label // 10 % 2)
    colours = np.where(label[:, None] < 0, (0, 0, 0, 1), shades)
    ax.scatter(*places.T, c=colours, s=7, linewidths=0)
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, fontsize=9)
