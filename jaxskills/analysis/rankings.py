"""Clusters of chains of four on their map: Figures 2 and 3, and the ablation of appendix A.17."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxskills import pictures
from jaxskills.fracos.discovery import Round, Solved, solve
from jaxskills.fracos.levels import find_level, stack
from jaxskills.hyperparameters import MAX_OPTIONS_PER_LEVEL, PAPER_FRACOS, QLearning
from jaxskills.options import Primitives
from jaxskills.studies import rooms
from jaxskills.studies.navigation.cluster_plot import draw_cluster
from jaxskills.studies.navigation.transfer import ENV
from jaxskills.studies.seeding import key_for
from jaxskills.timing import Stopwatch

WEIGHTS = (1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1)  # of appearance, frequency and entropy
SHOWN = 8
_ALL_CLUSTERS = replace(
    PAPER_FRACOS, chain_length=4, options_per_level=MAX_OPTIONS_PER_LEVEL, initiation="nearest"
)


@functools.cache
def solved_rooms(name: str, seed: int) -> tuple[Any, Solved]:
    """A map's source tasks, and Q-learning's greedy episodes on them."""
    tasks = rooms.tasks(name, "source", seed, rooms.SOURCE_TASKS)
    budget = rooms.setting(name).budget["default"]
    key = key_for(seed, name, "discovery")
    learning = budget, QLearning(), 0.99, Stopwatch()
    return tasks, solve([key], ENV, [tasks], [Primitives(ENV.num_actions)], 0, *learning)[0]


def ranked(
    name: str, seed: int, success_return: float, weights: Sequence[float] = WEIGHTS[0]
) -> Round:
    """Every cluster as an option, from the most useful under these weights."""
    solved = solved_rooms(name, seed)[1]
    a, b, c = weights
    settings = replace(_ALL_CLUSTERS, appearance_weight=a, frequency_weight=b, entropy_weight=c)
    level = find_level(solved.trajectories, success_return, settings)
    return Round(solved, level, stack([level], 1, solved.trajectories, ENV.num_actions, settings))


def clusters(folder: Path, seed: int) -> dict[str, Any]:
    """Four clusters at random in Four Rooms, and the eight most useful in Nine Rooms."""
    counts = {}
    for name, what in (("four-rooms", "random"), ("nine-rooms", "most-useful")):
        found = ranked(name, seed, rooms.setting(name).success_return or 0)
        count = counts[name] = int(np.count_nonzero(found.level.fractures))
        shuffled = np.random.default_rng(seed).permutation(count)
        rows = shuffled[:4] if what == "random" else np.arange(count)[:SHOWN]
        grid = [("", found, part) for part in np.array_split(rows, max(-(-len(rows) // 4), 1))]
        _draw(folder / f"clusters-{what}.png", name, seed, grid)
    return {"clusters": counts}


def usefulness(folder: Path, seed: int) -> dict[str, Any]:
    """The top and bottom eight clusters of Nine Rooms under each weighting."""
    rounds = {"A={}, B={}, C={}".format(*x): ranked("nine-rooms", seed, 0.97, x) for x in WEIGHTS}
    full = next(iter(rounds.values())).level
    count = np.count_nonzero(full.fractures)
    for end, ranks in (("top", np.arange(count)[:SHOWN]), ("bottom", np.arange(count)[-SHOWN:])):
        rows = [(label, found, ranks) for label, found in rounds.items()]
        _draw(folder / f"usefulness-{end}.png", "nine-rooms", seed, rows)

    def shared(member: np.ndarray) -> int:
        return int(np.sum(np.unique(full.member[(member >= 0) & (member < SHOWN)]) < SHOWN))

    in_common = {label: shared(found.level.member) for label, found in rounds.items()}
    return {"clusters": int(count), "top_eight_shared_with_equal_weights": in_common}


def _draw(path: Path, name: str, seed: int, rows: Sequence[tuple[str, Round, np.ndarray]]) -> None:
    walls = np.asarray(solved_rooms(name, seed)[0].walls)
    columns = max(1, *(len(x[2]) for x in rows))
    figure = Figure(figsize=(2.3 * max(columns, 4), 2.6 * len(rows) + 0.3), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for axes, (label, found, ranks) in zip(grid, rows, strict=True):
        for ax in axes:
            ax.set_axis_off()
        for ax, rank in zip(axes, ranks, strict=False):
            draw_cluster(ax, walls, found, rank)
            title = f"{label}\nrank {rank + 1}, usefulness {found.level.usefulness[rank]:.3f}"
            ax.set_title(title.strip(), fontsize=9)
    figure.supxlabel(pictures.LEGEND, fontsize=9)
    figure.savefig(path, dpi=100)
