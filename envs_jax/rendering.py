"""Grids as images."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

COLOURS = {
    "floor": (255, 255, 255),
    "wall": (60, 64, 72),
    "goal": (240, 190, 40),
    "agent": (40, 110, 220),
}


def pixels(walls: ArrayLike, **marks: jax.Array) -> jax.Array:
    """One pixel a cell, [rows, cols, 3] uint8. `marks` gives each colour's cells, [..., 2]."""
    palette = {name: np.array(colour, np.uint8) for name, colour in COLOURS.items()}
    image = jnp.where(jnp.asarray(walls)[..., None], palette["wall"], palette["floor"])
    for name, cell in marks.items():
        image = image.at[cell[..., 0], cell[..., 1]].set(palette[name], mode="drop")
    return image


def draw(image: ArrayLike, ax: "Axes | None" = None) -> "tuple[FigureBase, Axes]":
    """Show an image on `ax`, or in a new figure. A cell's centre is at (x, y) = (col, row)."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots()
    ax.imshow(np.asarray(image), interpolation="nearest")
    ax.set_axis_off()
    return ax.figure, ax
