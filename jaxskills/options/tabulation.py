"""Building tables: the executor, run once from every state."""

from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxskills import hardware
from jaxskills.options import checking, executor, observations
from jaxskills.options.contract import (
    OptionSet,
    View,
    check_fits,
    choice_levels,
    choice_mask,
    count_states,
)
from jaxskills.options.sequences import Primitives
from jaxskills.options.smdp import SemiMDP
from jaxskills.options.table import Table

MAX_ENTRIES = 20_000_000  # states times choices, for one task
_CHECKED: WeakSet[Any] = WeakSet()
# States looked at together: on a CPU, few enough for their distances to stay in the cache.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 128, 8192


class _Survey(NamedTuple):
    """Every state of a task, and every primitive step from it."""

    obs: Any  # [states, ...]
    view: View  # [states, ...]
    mask: jax.Array  # [states, choices]
    next_state: jax.Array  # [states, actions]
    reward: jax.Array  # [states, actions]
    terminated: jax.Array  # [states, actions]
    start: jax.Array  # []
    max_steps: jax.Array  # []


def semi_mdp(
    env: Any, params: Any, options: OptionSet | None = None, gamma: float = 0.99
) -> SemiMDP:
    """A table, if the world opts in and the set is deterministic, and otherwise the executor."""
    options = Primitives(env.num_actions) if options is None else options
    check_fits(options, env, params)
    if (
        getattr(env, "deterministic", False)
        and options.deterministic
        and _entries(env, params, options) <= MAX_ENTRIES
    ):
        return tabulate(env, params, options, gamma)
    return executor.Executor(env, params, options, gamma)


def tabulate(env: Any, params: Any, options: OptionSet, gamma: ArrayLike = 0.99) -> Table:
    """The table of one task, with a column for every choice. Jittable."""
    _check_once(env, params)
    return _tabulate(env, params, options, gamma)


@partial(jax.jit, static_argnames="env")
def _tabulate(env: Any, params: Any, options: OptionSet, gamma: ArrayLike) -> Table:
    tasks = jax.tree.map(lambda x: jnp.asarray(x)[None], params)
    tables = _fill(_survey(env, tasks, options), options, gamma, width=None)
    table: Table = jax.tree.map(lambda x: x[0], tables)
    return table


def tabulate_tasks(
    env: Any, tasks: Any, options: OptionSet, gamma: ArrayLike = 0.99, round_to: int = 1
) -> Table:
    """Packed tables for `tasks`, which are params with a leading axis.

    The width is the most choices that any state has, so this cannot be jitted. Rounding it up to a
    multiple of `round_to` lets like sets share compiled programs, and changes no result.
    """
    _check_once(env, tasks, batched=True)
    survey = _survey(env, tasks, options)
    most = int(np.asarray(survey.mask).sum(-1).max())
    width = min(-(-most // round_to) * round_to, survey.mask.shape[-1])
    tables: Table = _fill(survey, options, gamma, width)
    return tables


def _check_once(env: Any, params: Any, batched: bool = False) -> None:
    """Walk a user's world before its first table. Ours have their own tests."""
    ours = type(env).__module__.startswith("envs_jax.")
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(params))
    if not (ours or traced or env in _CHECKED):
        with jax.ensure_compile_time_eval():
            checking.check_world(env, jax.tree.map(lambda x: x[0], params) if batched else params)
        _CHECKED.add(env)


def _entries(env: Any, params: Any, options: OptionSet) -> int:
    states = count_states(env, params) or 0
    return states * (options.num_actions + options.num_options)


@partial(jax.jit, static_argnames="env")
def _survey(env: Any, tasks: Any, options: OptionSet) -> _Survey:
    if not options.deterministic:
        raise ValueError(
            f"{type(options).__name__} is random, so it has no table; use the Executor"
        )
    first_task = jax.tree.map(lambda x: x[0], tasks)
    check_fits(options, env, first_task)
    checking.check_declared(env, first_task)
    if (entries := _entries(env, first_task, options)) > MAX_ENTRIES:
        raise ValueError(
            f"{env.name}'s states times the choices make {entries:,} entries, and a table is "
            f"limited to {MAX_ENTRIES:,}; use the Executor"
        )
    states = jnp.arange(env.num_states(first_task))
    key = jax.random.key(0)  # unused by a deterministic world

    def primitives(params: Any) -> tuple[Any, ...]:
        def step(index: jax.Array, action: jax.Array) -> tuple[jax.Array, ...]:
            _, state, reward, terminated, _ = env.step_env(
                key, env.state_at(index, params), action, params
            )
            return jnp.int32(env.state_index(state, params)), reward, terminated

        def row(index: jax.Array) -> tuple[Any, ...]:
            obs = env.observe(key, env.state_at(index, params), None, params)
            obs = observations.encode(obs, env, params)
            return obs, *jax.vmap(partial(step, index))(jnp.arange(options.num_actions))

        start = jnp.int32(env.state_index(env.reset_env(key, params)[1], params))
        return *jax.vmap(row)(states), start, jnp.int32(params.max_steps_in_episode)

    def mask(view: View, occupiable: jax.Array) -> jax.Array:
        choices = choice_mask(options, view)
        return choices & (occupiable | (jnp.arange(len(choices)) < options.num_actions))

    obs, *dynamics = jax.vmap(primitives)(tasks)
    occupiable = jax.vmap(partial(checking.occupiable, env))(tasks)
    view = _views(options, obs, occupiable)
    return _Survey(obs, view, jax.vmap(jax.vmap(mask))(view, occupiable), *dynamics)


def _views(options: OptionSet, obs: Any, occupiable: jax.Array) -> View:
    """The set's view of each occupiable state, [tasks, states, ...], and zeros for the others."""
    tasks, states = occupiable.shape
    chunk = min(_CPU_CHUNK if hardware.on_cpu() else _ACCELERATOR_CHUNK, occupiable.size)
    task, state = jnp.nonzero(occupiable, size=occupiable.size + chunk, fill_value=(tasks, 0))

    def look(i: Any) -> tuple[jax.Array, jax.Array, View]:
        t, s = (lax.dynamic_slice_in_dim(x, i * chunk, chunk) for x in (task, state))
        return t, s, jax.vmap(options.view)(jax.tree.map(lambda x: x[t, s], obs), s)

    def store(i: jax.Array, views: View) -> View:
        t, s, new = look(i)
        return jax.tree.map(lambda x, rows: x.at[t, s].set(rows, mode="drop"), views, new)

    shapes = jax.eval_shape(look, 0)[2]
    blank = jax.tree.map(lambda x: jnp.zeros((tasks, states, *x.shape[1:]), x.dtype), shapes)
    return lax.fori_loop(0, -(-occupiable.sum() // chunk), store, blank)


@partial(jax.jit, static_argnames="width")
def _fill(surveys: _Survey, options: OptionSet, gamma: ArrayLike, width: int | None) -> Table:
    fill = partial(_fill_one, options=options, gamma=jnp.float32(gamma), width=width)
    return hardware.each(fill, surveys)


def _fill_one(survey: _Survey, options: OptionSet, gamma: jax.Array, width: int | None) -> Table:
    choices, available = _columns(survey.mask, width)
    # A column's choices are about equally long, so few of them wait for the longest.
    columns = hardware.each(partial(_run, survey, options, gamma), choices.T)
    next_state, outcome, path, cut_at = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), columns)
    return Table(
        obs=survey.obs,
        choices=choices,
        available=available,
        next_state=next_state,
        outcome=outcome,
        path=path,
        cut_at=cut_at,
        levels=choice_levels(options),
        markov=jnp.append(jnp.zeros(options.num_actions, bool), options.markov),
        start=survey.start,
        max_steps=survey.max_steps,
        gamma=gamma,
    )


def _run(
    survey: _Survey, options: OptionSet, gamma: jax.Array, choice: jax.Array
) -> tuple[Any, ...]:
    """A column's `next_state`, `outcome`, `path` and `cut_at`, with states on the last axis."""
    key = jax.random.key(0)  # unused by a deterministic set

    def view(state: jax.Array) -> View:
        return jax.tree.map(lambda x: x[state], survey.view)

    def step(state: jax.Array, run: executor.Run) -> tuple[jax.Array, executor.Run]:
        at = state, run.action
        outcome = executor.extend(run.outcome, survey.reward[at], survey.terminated[at], gamma)
        reached = survey.next_state[at]
        ran = executor.advance(options, run, outcome, False, view(reached), key)
        return hardware.select(run.done, (state, run), (reached, ran))

    def tick(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        time, state, run, path, cut_at = carry
        path = hardware.put(path, jnp.where(run.done, 0, run.action), time)
        state, run = jax.vmap(step)(state, run)
        cut_at = jnp.where(run.outcome.cut_short & (cut_at == 0), time + 1, cut_at)
        return time + 1, state, run, path, cut_at

    state = jnp.arange(len(choice), dtype=jnp.int32)
    run = jax.vmap(lambda s, c: executor.begin(options, view(s), c, key))(state, choice)
    path = jnp.zeros((options.max_length, len(choice)), np.min_scalar_type(options.num_actions))
    start = 0, state, run, path, jnp.zeros_like(state)
    _, state, run, path, cut_at = lax.while_loop(lambda c: ~c[2].done.all(), tick, start)
    return state, run.outcome, path, cut_at


def _columns(mask: jax.Array, width: int | None) -> tuple[jax.Array, jax.Array]:
    """The choice in each column and whether it is available, both [states, columns]."""
    ids = jnp.arange(mask.shape[1], dtype=jnp.int32)
    if width is None:
        return jnp.broadcast_to(ids, mask.shape), mask

    def following(previous: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        choice = jnp.where(mask & (ids > previous[:, None]), ids, len(ids)).min(axis=1)
        return choice, choice

    choices = lax.scan(following, jnp.full(len(mask), -1, jnp.int32), length=width)[1].T
    return choices % len(ids), choices < len(ids)
