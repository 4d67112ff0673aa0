"""The most useful fracture clusters, drawn on the maps where they were found."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from envs_jax import NavigationParams, rendering
from envs_jax.grid import MOVES
from jaxskills import pictures
from jaxskills.fracos.discovery import Round

SHOWN = 4  # clusters of each level
CAPTION = f"{pictures.LEGEND} Each cluster is on the source map that holds most of it."


def draw_clusters(path: Path, tasks: NavigationParams, rounds: list[Round]) -> None:
    """A row for each level, with its clusters in order of usefulness."""
    figure = Figure(figsize=(2.6 * SHOWN, 2.75 * len(rounds) + 0.4), layout="constrained")
    axes = figure.subplots(len(rounds), SHOWN, squeeze=False)
    for number, (row, found) in enumerate(zip(axes, rounds, strict=True), start=1):
        for option, ax in enumerate(row):
            ax.set_axis_off()
            if option < np.count_nonzero(found.level.fractures):
                shown = draw_cluster(ax, np.asarray(tasks.walls), found, option)
                usefulness, total = found.level.usefulness[option], found.level.fractures[option]
                title = f"level {number}, usefulness {usefulness:.2f}\n{shown} of {total} fractures"
                ax.set_title(title, fontsize=9)
        if found.level.why_empty:
            row[0].text(0, 0.5, f"level {number} is empty", fontsize=9)
    figure.supxlabel(CAPTION, fontsize=9)
    figure.savefig(path, dpi=110)


def draw_cluster(ax: Axes, walls: np.ndarray, found: Round, option: int) -> int:
    """Draw one cluster, and return how many of its fractures are on the map shown."""
    trajectories = found.solved.trajectories
    first = np.flatnonzero(found.level.member == option)
    maps = np.packbits(walls[trajectories.episode[first]], axis=-1)
    _, layout = np.unique(maps, axis=0, return_inverse=True)
    first = first[layout == np.bincount(layout).argmax()]
    walls = walls[trajectories.episode[first[0]]]

    offsets = np.concatenate([[0], np.cumsum(trajectories.length)])
    begin, end = offsets[first], offsets[first + found.options.chain_length]
    start = position = np.stack(np.divmod(trajectories.state[first], walls.shape[1] - 2), 1) + 1
    steps = []
    for time in range((end - begin).max()):
        move = MOVES[trajectories.actions[np.minimum(begin + time, end - 1)]]
        moving = (begin + time < end) & ~walls[*(position + move).T]
        steps.append(np.hstack([position, move])[moving])
        position = position + move * moving[:, None]

    rendering.draw(rendering.pixels(walls), ax)
    pictures.draw_moves(ax, walls, start, np.concatenate(steps), position)
    return len(first)
