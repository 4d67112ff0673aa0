"""Maps as text, and what can be measured on their walls."""

from importlib import resources

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse import csgraph

MAX_SIDE = 256


def parse(text: str, symbols: str) -> NDArray[np.str_]:
    """The characters of a map, [rows, cols], in upper case.

    Blank lines, a byte-order mark and white space around a row do not count.
    """
    lines = enumerate(text.removeprefix("\ufeff").upper().splitlines(), start=1)
    rows = {number: line.strip() for number, line in lines if line.strip()}
    if not rows:
        raise ValueError("the map is empty")
    width = len(next(iter(rows.values())))
    if max(len(rows), width) > MAX_SIDE:
        raise ValueError(f"the map is {len(rows)}x{width}; the limit is {MAX_SIDE} cells a side")
    for number, row in rows.items():
        if unknown := [char for char in row if char not in symbols]:
            raise ValueError(
                f"line {number} of the map has the unknown character {unknown[0]!r}; "
                f"use {' '.join(symbols)}"
            )
        if len(row) != width:
            raise ValueError(
                f"line {number} of the map has {len(row)} cells, but the first row has {width}"
            )
    return np.array([list(row) for row in rows.values()])


def locate(cells: NDArray[np.str_], symbols: str, meaning: str) -> NDArray[np.int32]:
    """The (row, col) of the one cell that holds any of `symbols`."""
    found, marks = np.argwhere(np.isin(cells, list(symbols))), " or ".join(symbols)
    if len(found) == 0:
        raise ValueError(f"the map has no {meaning}: mark one cell with {marks}")
    if len(found) > 1:
        raise ValueError(f"the map has {len(found)} {meaning}s: mark only one cell with {marks}")
    return found[0].astype(np.int32)


def checked_walls(
    cells: NDArray[np.str_], start: NDArray[np.integer], goals: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """A map's walls, refused unless they enclose it and leave a way to each of `goals`."""
    walls = np.asarray(cells == "#")
    gaps = ~walls
    gaps[1:-1, 1:-1] = False
    if gaps.any():
        row, col = np.argwhere(gaps)[0]
        raise ValueError(f"the map's outer wall has a gap at (row, col) = ({row}, {col})")
    for goal in goals.reshape(-1, 2):
        if np.isinf(shortest_path(walls, start, goal)):
            raise ValueError(
                f"the goal at {tuple(goal.tolist())} is unreachable from the start at "
                f"{tuple(start.tolist())}"
            )
    return walls


def shipped(name: str) -> str:
    """The text of `maps/<name>.txt`."""
    return (resources.files(__package__) / "maps" / f"{name}.txt").read_text(encoding="utf-8")


def shipped_walls(name: str) -> NDArray[np.bool_]:
    return np.asarray(parse(shipped(name), "#.") == "#")


def shortest_path(walls: ArrayLike, start: ArrayLike, goal: ArrayLike) -> NDArray[np.float64]:
    """The fewest moves from `start` to `goal`, or infinity, for each map of a batch.

    The maps must be enclosed. They then form one graph, in which no edge joins two of them.

    Args:
        walls: [..., rows, cols].
        start: [..., 2].
        goal: [..., 2].
    """
    floor = ~np.asarray(walls)
    *batch, rows, cols = floor.shape
    floor = floor.ravel()
    edges = [(floor[:-gap] & floor[gap:]).astype(float) for gap in (1, cols)]
    graph = sparse.diags_array(edges, offsets=(1, cols), format="csr")
    graph.eliminate_zeros()
    first_cell = np.arange(0, floor.size, rows * cols)
    source, target = first_cell + np.array([start, goal]).reshape(2, -1, 2) @ (cols, 1)
    distance = csgraph.dijkstra(graph, directed=False, indices=source, min_only=True)
    return np.asarray(distance[target].reshape(batch))
