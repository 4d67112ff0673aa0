"""Options drawn on a map, and episodes as GIFs."""

from jaxskills.pictures.drawing import LEGEND, draw_moves, draw_options, draw_table, walk
from jaxskills.pictures.filming import save_frames, save_gif

__all__ = ["LEGEND", "draw_moves", "draw_options", "draw_table", "save_frames", "save_gif", "walk"]
