"""Options drawn on a map."""

import os
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from envs_jax import GridWorld, rendering
from jaxskills.options import OptionSet, Table, tabulate

LEGEND = "Green: starts. Blue: steps, wider where more frequent. Red: ends."
MOST_DRAWN, _COLUMNS = 24, 6
_ARROWS = {"color": "#0072B2", "edgecolor": "#0072B2", "width": 0.004, "headwidth": 5, "zorder": 3}
_ARROWS |= {"angles": "xy", "scale_units": "xy", "scale": 1.35}


def draw_options(
    path: str | os.PathLike[str], env: GridWorld, params: Any, options: OptionSet
) -> None:
    """A panel for each option: the cells where it can start, and its moves from there.

    Of many options, each level's that can start in the most states are drawn.
    """
    draw_table(path, env, params, jax.device_get(tabulate(env, params, options)))


def draw_table(path: str | os.PathLike[str], env: GridWorld, params: Any, table: Table) -> None:
    """`draw_options`, from their table in NumPy."""
    counts = table.available.sum(axis=0) * (table.levels > 0)
    levels = np.unique(table.levels[counts > 0])
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    each = [commonest[table.levels[commonest] == level] for level in levels]
    shown = [choice for choices in each for choice in choices[: max(MOST_DRAWN // len(each), 1)]]
    rows, columns = max(-(-len(shown) // _COLUMNS), 1), max(min(len(shown), _COLUMNS), 1)
    figure = Figure(figsize=(max(2.3 * columns, 7), 2.5 * rows + 0.4), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for ax in axes:
        ax.set_axis_off()
    for ax, choice in zip(axes, shown, strict=False):
        rendering.draw(rendering.pixels(params.walls, goal=params.goal), ax)
        starts = np.flatnonzero(table.available[:, choice])
        cells = env.position_at(walk(table, starts, np.full(len(starts), choice)), params)
        moves = np.concatenate([cells[:, :-1], np.diff(cells, axis=1)], axis=-1).reshape(-1, 4)
        draw_moves(ax, params.walls, cells[:, 0], moves[moves[:, 2:].any(axis=1)], cells[:, -1])
        length = table.outcome.length[starts, choice].mean()
        title = f"#{choice - env.num_actions}: level {table.levels[choice]}, {length:.3g} steps"
        ax.set_title(title, fontsize=9)
    caption = f"{len(shown)} of the {np.sum(counts > 0)} options that can start on this map."
    figure.supxlabel(f"{LEGEND} {caption}", fontsize=9)
    figure.savefig(path, dpi=110)


def walk(table: Table, state: np.ndarray, column: np.ndarray) -> np.ndarray:
    """The states that entries pass through, [entries, steps + 1]. The shorter wait at their end."""
    lengths, paths = (np.asarray(x)[state, column] for x in (table.outcome.length, table.path))
    states, following = [state], np.asarray(table.next_state)
    for step in range(lengths.max(initial=0)):
        states.append(np.where(step < lengths, following[states[-1], paths[:, step]], states[-1]))
    return np.stack(states, axis=1)


def draw_moves(
    ax: Any, walls: Any, starts: np.ndarray, moves: np.ndarray, ends: np.ndarray
) -> None:
    """Mark cells, each (row, col), and moves, each (row, col, down, right), as `LEGEND` says."""
    arrows, counts = np.unique(moves, axis=0, return_counts=True)
    row, col, down, right = arrows.T
    widths = 2.2 * counts / counts.max(initial=1) * min(13 / len(walls), 1) ** 0.5
    if len(arrows):
        ax.quiver(col, row, right, down, linewidths=widths, **_ARROWS)
    area = (115 / max(np.shape(walls))) ** 2
    ax.scatter(starts[:, 1], starts[:, 0], s=area, color="#5BC98C", linewidths=0)
    ax.scatter(ends[:, 1], ends[:, 0], s=area / 3.5, color="#D7301F", linewidths=0, zorder=4)
