"""Where an agent goes while it learns, and which options make up an episode."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from envs_jax import GridWorld, rendering
from jaxskills import pictures
from jaxskills.agents.training import PERIODS
from jaxskills.agents.trajectories import Trajectories
from jaxskills.options import Table

_LONGEST_SHOWN = 100  # steps of an episode


def cell_visits(env: GridWorld, task: Any, table: Table, visits: NDArray[np.integer]) -> Any:
    """The primitive steps that ended in each cell, [periods, rows, cols], from decisions made."""
    period, state, column = np.nonzero(visits)
    times, length = visits[period, state, column], np.asarray(table.outcome.length)[state, column]
    counts = np.zeros((len(visits), *task.walls.shape))
    for step, reached in enumerate(pictures.walk(table, state, column).T[1:]):
        np.add.at(counts, (period, *env.position_at(reached, task).T), times * (step < length))
    return counts


def draw_visits(path: Path, task: Any, cells: Mapping[str, Any]) -> None:
    """A row for each method and a column for each period of training."""
    figure = Figure(figsize=(2 * len(PERIODS) + 1.6, 1.9 * len(cells) + 0.5), layout="constrained")
    axes = figure.subplots(len(cells), len(PERIODS), squeeze=False)
    scale = colors.LogNorm(0.02, 20, clip=True)
    for row, (method, periods) in zip(axes, cells.items(), strict=True):
        row[0].set_ylabel(method.replace("/", "/\n"), fontsize=9)
        for ax, counts in zip(row, periods, strict=True):
            even = max(counts.sum(), 1) / np.sum(~task.walls)
            ax.imshow(rendering.pixels(task.walls))
            image = ax.imshow(np.ma.masked_equal(counts / even, 0), cmap="magma_r", norm=scale)
            for (r, c), mark in ((np.reshape(task.goal, (-1, 2)).T, "*"), (task.start, "o")):
                ax.plot(c, r, mark, color="#00B5D8", markersize=5)
            ax.set(xticks=[], yticks=[])
    for ax, first, last in zip(axes[0], (0, *PERIODS), PERIODS, strict=False):
        ax.set_title(f"{first:.0%} to {last:.0%} of the steps", fontsize=9)
    label = "visits over all seeds, against an even spread (dot: start, star: goal)"
    figure.colorbar(image, ax=axes, label=label, aspect=40)
    figure.savefig(path, dpi=100, bbox_inches="tight")


def draw_episode(
    path: Path, env: GridWorld, task: Any, table: Table, episode: Trajectories, title: str
) -> None:
    """The way through the map, and under it every action, coloured by the choice that took it."""
    actions = episode.actions[:_LONGEST_SHOWN]
    states = [table.start]
    for action in actions:
        states.append(table.next_state[states[-1], action])
    rows, cols = env.position_at(np.array(states), task).T
    option = np.repeat(episode.choice, episode.length)[: len(actions)] - env.num_actions
    used = np.unique(option[option >= 0])
    palette = {-1: colors.to_rgba("0.75")} | {
        k: colormaps["tab10"](i % 10) for i, k in enumerate(used)
    }
    shades = np.array([palette[max(k, -1)] for k in option])

    figure = Figure(figsize=(10, 5.6), layout="constrained")
    world, strip = figure.subplots(2, 1, height_ratios=(6, 1))
    rendering.draw(env.pixels(env.state_at(table.start, task), task), world)
    moved = (np.diff(rows) != 0) | (np.diff(cols) != 0)
    arrows = (x[moved] for x in (cols[:-1], rows[:-1], np.diff(cols), np.diff(rows)))
    world.quiver(
        *arrows, color=shades[moved], angles="xy", scale_units="xy", scale=1.1, width=0.012
    )
    ending = "ends the task" if episode.terminated[0] else "runs out of time"
    world.set_title(
        f"{title}: {ending} after {len(episode.actions)} steps, in {len(episode.choice)} decisions"
    )
    strip.imshow(shades[None], aspect="auto")
    strip.vlines(np.cumsum(episode.length) - 0.5, -0.5, 0.5, color="white", linewidth=2)
    for step, action in enumerate(actions):
        strip.text(step, 0, str(action), ha="center", va="center", fontsize=7)
    strip.set(xlim=(-0.5, len(actions) - 0.5), ylim=(0.5, -0.5), yticks=[], xlabel="primitive step")
    names = {k: f"option {k}" if k >= 0 else "primitive" for k in palette}
    handles = [Patch(color=colour, label=names[k]) for k, colour in palette.items()]
    world.legend(handles=handles, loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)
    figure.savefig(path, dpi=100)
