"""Intra-option Q-learning (Sutton, Precup and Singh 1999, section 6)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxskills.hardware import put, take
from jaxskills.options import Table


class Links(NamedTuple):
    """An index of the options' own policies and masks, which spares each step two searches."""

    alike: jax.Array  # [states, columns] the next Markov option with the same first action, or -1
    onward: jax.Array  # [states, columns] a Markov option's column one step on, or -1 if it stops


def link(table: Table) -> Links:
    first = jnp.int32(table.path[..., 0])
    markov = table.markov[table.choices] & table.available
    reached = jnp.take_along_axis(table.next_state, first, axis=1)
    later = jnp.triu(jnp.ones((first.shape[1],) * 2, bool), 1)

    def found(candidates: jax.Array) -> jax.Array:
        return jnp.where(candidates.any(axis=-1), candidates.argmax(axis=-1), -1)

    alike = later & markov[:, None] & (first[:, None] == first[..., None])
    onward = markov[reached] & (table.choices[reached] == table.choices[..., None])
    return Links(found(alike), found(onward))


def learn_step(
    table: Table,
    links: Links,
    q: jax.Array,
    best: jax.Array,
    step: tuple[Any, Any],
    skip: Any,
    alpha: Any,
) -> tuple[jax.Array, jax.Array]:
    """Learn from one primitive step, for its action and every Markov option that would take it.

    Returns the new `q`, and the state that the step reached.

    Args:
        best: [states] the highest of each row of `q`.
        step: The state and the action.
        skip: A column to leave alone, or -1.
    """
    state, action = step
    reached, outcome = table.entry(state, action)

    def learn(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        column, q = carry
        onward, value = take(links.onward, state, column), take(q, state, column)
        ahead = jnp.where(onward >= 0, take(q, reached, onward), take(best, reached))
        error = (outcome.reward + outcome.bootstrap * ahead - value) * (column != skip)
        return take(links.alike, state, column), put(q, value + alpha * error, state, column)

    return lax.while_loop(lambda carry: carry[0] >= 0, learn, (action, q))[1], reached
