"""An option set as a table."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxskills import console
from jaxskills.options import OptionSet


def share_available(options: OptionSet, obs: Any) -> np.ndarray:
    """The share of the states in which each option can start, [options]."""
    index = np.full(len(obs), -1, np.int32)  # the states belong to no table
    return np.asarray(_available(options, obs, index)).mean(axis=0)


@jax.jit
def _available(options: OptionSet, obs: jax.Array, index: jax.Array) -> jax.Array:
    return lax.map(
        lambda x: jnp.asarray(options.available(options.view(*x))), (obs, index), batch_size=64
    )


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
    print(
        f"{type(options).__name__}: {len(rows)} options over {options.num_actions} actions{reads}"
    )
    columns = {
        "option": ("option", "#{}".format),
        "level": ("level", str),
        "length": ("length", "{:.3g}".format),
        "score": ("score", "{:.3g}".format),
        "starts": (f"can start in\n(of {among})", "{:.1%}".format),
        "calls": ("calls", lambda called: " ".join(f"#{k}" for k in called)),
        "note": ("", str),
    }
    shown: dict[str, Any] = {
        name: x
        for name, x in columns.items()
        if any(row.get(name) not in (None, []) for row in rows)
    }
    if rows:
        cells = [
            [write(row[name]) if name in row else "" for name, (_, write) in shown.items()]
            for row in rows
        ]
        console.print_rows([heading for heading, _ in shown.values()], cells, left=("calls", ""))
