"""An option set as a table."""

from typing import Any

import numpy as np

from jaxskills import console
from jaxskills.options import OptionSet, observations


def share_available(options: OptionSet, obs: Any) -> np.ndarray:
    """The share of the states in which each option can start, [options]."""
    return np.asarray(observations.look(options, obs)[1]).mean(axis=0)


def list_options(options: OptionSet, available: np.ndarray | None = None) -> list[dict[str, Any]]:
    """A row for each option that is not padding: its number, level, and all that it describes."""
    levels, rows = np.asarray(options.levels), options.describe()
    return [
        {"option": k, "level": int(levels[k])}
        | rows[k]
        | ({} if available is None else {"starts": float(available[k])})
        for k in np.flatnonzero(levels).tolist()
    ]


def print_options(
    options: OptionSet, available: np.ndarray | None = None, among: str = "states"
) -> None:
    rows = list_options(options, available)
    reads = "" if options.obs_shape is None else f", for observations of shape {options.obs_shape}"
    kind = type(options).__name__
    print(f"{kind}: {len(rows)} options over {options.num_actions} actions{reads}")
    columns: dict[str, Any] = {
        "option": ("option", "#{}".format),
        "level": ("level", str),
        "length": ("length", "{:.3g}".format),
        "score": ("score", "{:.3g}".format),
        "starts": (f"can start in\n(of {among})", "{:.1%}".format),
        "calls": ("calls", lambda called: " ".join(f"#{k}" for k in called)),
        "note": ("", str),
    }
    shown = [x for x in columns if any(row.get(x) not in (None, []) for row in rows)]
    if rows:
        cells = [[columns[x][1](row[x]) if x in row else "" for x in shown] for row in rows]
        console.print_rows([columns[x][0] for x in shown], cells, left=("calls", ""))
