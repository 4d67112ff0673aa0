"""Options drawn on a map, and episodes as GIFs."""

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageOps

from envs_jax import GridWorld, rendering
from jaxskills.agents.networks import flat, masked
from jaxskills.options import Executor, OptionSet, Situation, Table, tabulate

MOST_DRAWN, MOST_FRAMES = 24, 1000
LEGEND = "Green: starts. Blue: steps, wider where more frequent. Red: ends."
_COLUMNS, _WIDTH = 6, 360
_GREY = (150, 150, 150)  # for primitive actions, so the options skip Matplotlib's own grey
_SHADES = [tuple(map(int, colormaps["tab10"](i, bytes=True)[:3])) for i in range(10) if i != 7]
_ARROWS = {"color": "#0072B2", "edgecolor": "#0072B2", "width": 0.004, "headwidth": 5, "zorder": 3}
_ARROWS |= {"angles": "xy", "scale_units": "xy", "scale": 1.35}


def draw_options(
    path: str | os.PathLike[str], env: GridWorld, params: Any, options: OptionSet
) -> None:
    """A panel for each option: the cells where it can start, and its moves from there.

    Of many options, each level's that can start in the most states are drawn.
    """
    table = jax.device_get(tabulate(env, params, options))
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
        ax.set_title(
            f"#{choice - env.num_actions}: level {table.levels[choice]}, {length:.3g} steps",
            fontsize=9,
        )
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


def save_gif(
    path: str | os.PathLike[str],
    env: Any,
    params: Any,
    options: OptionSet,
    policy: Callable[[jax.Array], jax.Array] | np.ndarray | jax.Array,
    key: jax.Array | None = None,
) -> bool:
    """Save a greedy episode, framed in the colour of the running option, up to 1,000 steps.

    Returns whether the episode ended its task.

    Args:
        env: One of ours, or any gymnax environment that can `render`.
        policy: From a flat observation, each choice's score; or those for each state, such as Q.
    """
    if not hasattr(env, "render"):
        raise ValueError(f"{env.name} has no render method, so there is nothing to film")
    smdp, key = Executor(env, params, options), jax.random.key(0) if key is None else key

    def choose(situation: Situation) -> jax.Array:
        scores = (
            policy(flat(situation.obs))
            if callable(policy)
            else jnp.asarray(policy)[situation.index]
        )
        return masked(scores, situation.mask).argmax()

    step = jax.jit(lambda key, slot: smdp.step(key, slot, choose(slot.situation)))
    slot, trail = jax.jit(smdp.reset)(key), list[Any]()
    frames = [_frame(env, params, slot.state, "start", _GREY, trail)]
    for number in range(1, MOST_FRAMES + 1):
        before = slot.state
        slot, last = step(jax.random.fold_in(key, number), slot)
        option = int(last.choice) - options.num_actions
        colour = _shade(option)
        trail += [(np.asarray(before.position), colour)] if isinstance(env, GridWorld) else []
        frames.append(_frame(env, params, slot.state, _label(number, option), colour, trail))
        if last.ended:
            break
    _write_gif(path, frames, 150)
    return bool(last.outcome.terminated)


def save_frames(path: str | os.PathLike[str], frames: Iterable[tuple[Any, int]]) -> None:
    """Save up to 1,000 RGB frames, each framed in the colour of its option: -1 for none."""
    images = []
    for number, (pixels, option) in enumerate(itertools.islice(frames, MOST_FRAMES), start=1):
        image = ImageOps.scale(Image.fromarray(pixels), 4, Image.Resampling.NEAREST)
        images.append(_framed(image, _label(number, option), _shade(option)))
    _write_gif(path, images, 70)


def _shade(option: int) -> tuple[int, ...]:
    return _GREY if option < 0 else _SHADES[option % len(_SHADES)]


def _label(step: int, option: int) -> str:
    return f"step {step}: " + ("primitive" if option < 0 else f"option #{option}")


def _write_gif(path: str | os.PathLike[str], frames: list[Image.Image], milliseconds: int) -> None:
    durations = [milliseconds] * (len(frames) - 1) + [1500]
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)


def _frame(
    env: Any, params: Any, state: Any, label: str, colour: tuple[int, ...], trail: list[Any]
) -> Image.Image:
    if isinstance(env, GridWorld):
        pixels = np.array(env.pixels(state, params))
        floor = (pixels == rendering.COLOURS["floor"]).all(axis=-1)
        for (row, col), shade in trail:
            if floor[row, col]:
                pixels[row, col] = (np.array(shade) + 255) // 2
        image = ImageOps.scale(
            Image.fromarray(pixels), max(_WIDTH // len(pixels[0]), 1), Image.Resampling.NEAREST
        )
    else:
        from matplotlib import pyplot  # which gymnax draws with

        figure = env.render(state, params)[0]
        figure.canvas.draw()
        image = Image.fromarray(np.array(figure.canvas.buffer_rgba())).convert("RGB")
        pyplot.close(figure)
    return _framed(image, label, colour)


def _framed(image: Image.Image, label: str, colour: tuple[int, ...]) -> Image.Image:
    image = ImageOps.expand(image, (8, 26, 8, 8), colour)
    ImageDraw.Draw(image).text((10, 5), label, fill="white", font_size=14)
    return image
