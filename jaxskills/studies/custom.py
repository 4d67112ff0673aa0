"""A user's own discovery function, as one more method of a study."""

import hashlib
import inspect
import linecache
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxskills.agents.trajectories import Trajectories
from jaxskills.options import OptionSet, Table, random_options
from jaxskills.options.contract import check_sizes


class Sources(NamedTuple):
    """All that a discovery method may know: what learning the source tasks left behind."""

    trajectories: Trajectories  # each task's greedy episode, in primitive actions
    policies: Sequence[Any]  # each task's: a `dec_options.Network`, or an action for each state
    num_actions: int


Discover = Callable[[jax.Array, Sources], OptionSet]


def call(name: str, discover: Discover, key: jax.Array, sources: Sources) -> OptionSet:
    """The function's options, refused unless the study can use them."""
    # A copy, since the other methods read the same arrays.
    copied = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, sources)
    found = discover(key, copied)
    if not isinstance(found, OptionSet):
        raise TypeError(f"the discovery {name!r} returned {type(found).__name__}, not an OptionSet")
    if not found.deterministic:
        raise ValueError(f"the options of {name!r} are random, and a study needs them as a table")
    check_sizes(found, "the study's world", sources.num_actions, sources.trajectories.obs.shape[1:])
    return jax.device_put(found)


def fingerprint(discover: Any) -> str:
    """Changes with the function's code, its file and what it was made with."""
    inner = getattr(discover, "func", discover)  # of a `partial`
    inner = inner if inspect.isroutine(inner) else type(inner).__call__
    code = getattr(inner, "__code__", None)
    held = [cell.cell_contents for cell in getattr(inner, "__closure__", None) or ()]
    given = [getattr(discover, x, None) for x in ("args", "keywords", "__defaults__", "__dict__")]
    made_of = repr([held, given, code and (code.co_code, code.co_consts)])
    text = re.sub(r" at 0x[0-9a-f]+", "", made_of)
    linecache.checkcache()
    source = "".join(linecache.getlines(code.co_filename)) if code else ""
    return hashlib.sha256((text + source).encode()).hexdigest()[:12]


def control(key: jax.Array, model: OptionSet, source_tables: Sequence[Table]) -> OptionSet:
    """Random options that start where `model`'s do, and last as long as they do on source tasks."""
    if model.num_options == 0:
        return model
    total = np.zeros((2, model.num_actions + model.num_options))
    for table in jax.device_get(source_tables):
        choices, lengths = table.choices[table.available], table.outcome.length[table.available]
        total += [np.bincount(choices, x, total.shape[1]) for x in (lengths, None)]
    return random_options(key, model, (total[0] / np.maximum(total[1], 1))[model.num_actions :])
