"""What the studies of a user's own maps share."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

SOURCE = "source-maps"  # in place of the setting that options come from


def setting_names(paths: Sequence[Path]) -> list[str]:
    """From each file's name, one that is safe in a path and in a spreadsheet."""
    names = [SOURCE]
    for path in paths:
        name = stem = re.sub(r"\W+", "-", Path(path).stem.lower()).strip("-")[:60] or "map"
        while name in names:
            name = f"{stem}-{len(names)}" if name == stem else f"{name}-again"
        names.append(name)
    return names[1:]


def padded(tasks: Sequence[Any]) -> list[Any]:
    """Tasks of one shape, with walls added below and to the right."""
    shape = np.max([task.walls.shape for task in tasks], axis=0)
    pads = [[(0, more) for more in shape - task.walls.shape] for task in tasks]
    return [
        x.replace(walls=np.pad(x.walls, pad, constant_values=True))
        for x, pad in zip(tasks, pads, strict=True)
    ]


def reachable(task: Any) -> NDArray[np.bool_]:
    """The floor that can be reached from the start, without the start, [rows, cols]."""
    regions = ndimage.label(~np.asarray(task.walls))[0]
    cells = np.asarray(regions == regions[tuple(task.start)])
    cells[tuple(task.start)] = False
    return cells


def digest(tasks: Any) -> str:
    text = repr([np.asarray(x).tolist() for x in jax.tree.leaves(tasks)])
    return f"{zlib.crc32(text.encode()):08x}"
