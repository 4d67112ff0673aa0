"""Options that replay fixed sequences of actions, and the set with no options at all."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxskills.options.contract import Cursor, Move, OptionSet, View
from jaxskills.options.kinds import register


@register("primitives")
class Primitives(OptionSet):
    """No options: the choices are the world's own actions."""

    @property
    def num_options(self) -> int:
        return 0

    @property
    def max_length(self) -> int:
        return 1

    def view(self, obs: Any, index: jax.Array) -> View:
        return ()

    def act(self, view: View, cursor: Cursor, key: jax.Array) -> Move:
        return Move(jnp.int32(0), cursor, stop=True)


@register("macros")
class Macros(OptionSet):
    """Fixed sequences, which can start anywhere."""

    actions: jax.Array  # [options, max_length]
    lengths: jax.Array  # [options] 0 for padding

    @property
    def num_options(self) -> int:
        return self.actions.shape[-2]

    @property
    def max_length(self) -> int:
        return self.actions.shape[-1]

    @property
    def levels(self) -> jax.Array:
        return jnp.int32(self.lengths > 0)

    def view(self, obs: Any, index: jax.Array) -> View:
        return ()

    def available(self, view: View) -> jax.Array:
        return self.lengths > 0

    def act(self, view: View, cursor: Cursor, key: jax.Array) -> Move:
        option, step = cursor
        return Move(self.actions[option, step], (option, step + 1), step >= self.lengths[option])

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"length": n, "note": "actions " + " ".join(map(str, actions[:n]))}
            for actions, n in zip(self.actions.tolist(), self.lengths.tolist(), strict=True)
        ]


@register("random-options")
class RandomOptions(Macros):
    """Random sequences that start where the options of `model` do, and have their levels."""

    model: OptionSet

    @property
    def levels(self) -> jax.Array:
        return self.model.levels

    @property
    def num_states(self) -> int | None:
        return self.model.num_states

    def view(self, obs: Any, index: jax.Array) -> View:
        return self.model.available(self.model.view(obs, index))

    def views(self, obs: Any, cursor: Cursor, running: jax.Array, choosing: jax.Array) -> View:
        option, step = cursor
        choosing |= running & (step >= self.lengths[option])
        views = self.model.views(obs, jax.vmap(self.model.begin)(option), running & False, choosing)
        return jax.vmap(self.model.available)(views)

    def available(self, view: View) -> jax.Array:
        return jnp.asarray(view)


def macros(sequences: Sequence[Sequence[int]], num_actions: int) -> OptionSet:
    """One option for each sequence of primitive actions."""
    if len(sequences) == 0:
        return Primitives(num_actions)
    lengths = np.array([len(sequence) for sequence in sequences], np.int32)
    actions = np.zeros((len(lengths), lengths.max()), np.int32)
    for number, sequence in enumerate(sequences):
        if len(sequence) == 0:
            raise ValueError(f"macro {number} is empty; an option takes at least one step")
        if not np.isin(sequence, range(num_actions)).all():
            raise ValueError(
                f"macro {number} is {list(sequence)}, but actions run from 0 to {num_actions - 1}"
            )
        actions[number, : len(sequence)] = sequence
    return Macros(num_actions, jnp.asarray(actions), jnp.asarray(lengths))


def random_options(key: jax.Array, model: OptionSet, lengths: ArrayLike) -> RandomOptions:
    """The control for `model`: option `k` takes `lengths[k]` actions, drawn once at random."""
    shape = (model.num_options, model.max_length)
    actions = jax.random.randint(key, shape, 0, model.num_actions, jnp.int32)
    steps = jnp.asarray(np.clip(np.rint(lengths), 1, model.max_length).astype(np.int32))
    return RandomOptions(model.num_actions, actions, steps, model, obs_shape=model.obs_shape)
