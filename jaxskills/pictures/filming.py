"""Episodes as GIFs."""

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageOps

from envs_jax import GridWorld, rendering
from jaxskills.agents.networks import flat, masked
from jaxskills.options import Executor, OptionSet, Situation

MOST_FRAMES, _WIDTH = 1000, 360
_GREY = (150, 150, 150)  # for primitive actions, so the options skip Matplotlib's own grey
_SHADES = [tuple(map(int, colormaps["tab10"](i, bytes=True)[:3])) for i in range(10) if i != 7]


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
        obs, index = flat(situation.obs), situation.index
        scores = policy(obs) if callable(policy) else jnp.asarray(policy)[index]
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
        images.append(_framed(_enlarged(pixels, 4), _label(number, option), _shade(option)))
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
        image = _enlarged(pixels, max(_WIDTH // len(pixels[0]), 1))
    else:
        from matplotlib import pyplot  # which gymnax draws with

        figure = env.render(state, params)[0]
        figure.canvas.draw()
        image = Image.fromarray(np.array(figure.canvas.buffer_rgba())).convert("RGB")
        pyplot.close(figure)
    return _framed(image, label, colour)


def _enlarged(pixels: np.ndarray, times: int) -> Image.Image:
    return ImageOps.scale(Image.fromarray(pixels), times, Image.Resampling.NEAREST)


def _framed(image: Image.Image, label: str, colour: tuple[int, ...]) -> Image.Image:
    image = ImageOps.expand(image, (8, 26, 8, 8), colour)
    ImageDraw.Draw(image).text((10, 5), label, fill="white", font_size=14)
    return image
