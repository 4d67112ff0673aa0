"""Several option sets as one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxskills.options.contract import Cursor, Move, OptionSet, View
from jaxskills.options.kinds import register


@register("joined")
class Joined(OptionSet):
    """The options of each part in turn. The cursor is (part, steps taken, every part's cursor)."""

    parts: tuple[OptionSet, ...]

    @property
    def deterministic(self) -> bool:  # type: ignore[override]
        return all(part.deterministic for part in self.parts)

    @property
    def num_options(self) -> int:
        return sum(part.num_options for part in self.parts)

    @property
    def max_length(self) -> int:
        return max(part.max_length for part in self.parts)

    @property
    def num_states(self) -> int | None:
        return next((part.num_states for part in self.parts if part.num_states), None)

    @property
    def levels(self) -> jax.Array:
        return jnp.concatenate([part.levels for part in self.parts])

    @property
    def markov(self) -> jax.Array:
        return jnp.concatenate([part.markov for part in self.parts])

    def view(self, obs: Any, index: jax.Array) -> View:
        return tuple(part.view(obs, index) for part in self.parts)

    def available(self, view: View) -> jax.Array:
        return jnp.concatenate([x.available(v) for x, v in zip(self.parts, view, strict=True)])

    def begin(self, option: jax.Array) -> Cursor:
        firsts = self._firsts()
        cursors = tuple(
            part.begin(jnp.clip(option - first, 0, part.num_options - 1))
            for part, first in zip(self.parts, firsts, strict=True)
        )
        return jnp.int32((option >= np.array(firsts)).sum() - 1), jnp.int32(0), cursors

    def act(self, view: View, cursor: Cursor, key: jax.Array) -> Move:
        which, steps, cursors = cursor
        moves = [part.act(v, c, key) for part, v, c in zip(self.parts, view, cursors, strict=True)]
        own = [
            (x.action, x.stop, x.cut_short, part.max_length)
            for x, part in zip(moves, self.parts, strict=True)
        ]
        action, stop, cut_short, limit = (jnp.array(x)[which] for x in zip(*own, strict=True))
        cursor = which, steps + 1, tuple(move.cursor for move in moves)
        return Move(action, cursor, stop | (steps >= limit), cut_short)

    def describe(self) -> list[dict[str, Any]]:
        return [
            row | {"calls": [first + option for option in row.get("calls", [])]}
            for part, first in zip(self.parts, self._firsts(), strict=True)
            for row in part.describe()
        ]

    def _firsts(self) -> list[int]:
        return np.cumsum([0, *(part.num_options for part in self.parts[:-1])]).tolist()


def join(first: OptionSet, *others: OptionSet) -> OptionSet:
    """One set with the options of all, in order."""
    sets = first, *others
    for what, values in (
        ("numbers of actions", [x.num_actions for x in sets]),
        ("observation shapes", [x.obs_shape for x in sets if x.obs_shape is not None]),
        ("numbers of states", [x.num_states for x in sets if x.num_states]),
    ):
        if len(set(values)) > 1:
            raise ValueError(f"the sets are for different {what}: {', '.join(map(str, values))}")
    parts = tuple(x for x in sets if x.num_options)
    shape = next((x.obs_shape for x in sets if x.obs_shape is not None), None)
    return Joined(first.num_actions, parts, obs_shape=shape) if parts else first
