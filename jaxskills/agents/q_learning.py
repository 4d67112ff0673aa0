"""Tabular Q-learning on a semi-MDP (Sutton, Precup and Singh 1999)."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxskills import hardware, parallel
from jaxskills.agents import intra_option
from jaxskills.agents.evaluation import Evaluation, check_marks, evaluate
from jaxskills.agents.settings import register_settings
from jaxskills.hardware import put, random_bits, take
from jaxskills.hyperparameters import QLearning
from jaxskills.options import Outcome, SemiMDP, Table
from jaxskills.options.smdp import plain

register_settings(QLearning)


class Result(NamedTuple):
    q: jax.Array  # [states, columns] minus infinity where unavailable
    policy: jax.Array  # [states] the first column with the highest value
    visits: jax.Array  # [states, columns] how often each entry was updated
    curve: Evaluation  # [evaluations]
    decisions: jax.Array  # [evaluations] how many had been learned from


class _Values(NamedTuple):
    """Q, with what the next visit to each state needs. A decision then scans one row, not two."""

    q: jax.Array  # [states, columns]
    best: jax.Array  # [states]
    plan: jax.Array  # [states] the column to choose, drawn anew at each update


class _Update(NamedTuple):
    """A decision that has run, and the new value of its entry."""

    state: jax.Array
    column: jax.Array
    value: jax.Array
    length: jax.Array | None  # for intra-option learning


class _Learner(NamedTuple):
    values: _Values
    visits: jax.Array  # [states, columns]
    decisions: jax.Array  # [] learned from
    slots: Any  # [actors]
    steps: jax.Array  # [] to the end of the pending decision
    # Applied in the next pass. An evaluation can then fall on an exact step, and a pass writes
    # the values before it reads them, which lets XLA update them in place.
    pending: _Update


def initial_values(levels: jax.Array, settings: QLearning) -> jax.Array:
    """The first Q-value of each choice, [choices]: FraCOs' bias, annealed by depth (A.9)."""
    root = jnp.where(settings.anneal_bias, levels.max() - levels + 1, 1)
    factor = jnp.where(levels > 0, jnp.float32(settings.bias) ** (1 / root), 1)
    return jnp.float32(settings.initial_q * factor)


def target(outcome: Outcome, best_next: jax.Array) -> jax.Array:
    """`reward + gamma ** length * best_next`. A time-out bootstraps, and a terminal state not."""
    return outcome.reward + outcome.bootstrap * best_next


def epsilon_greedy(
    q: jax.Array, state: ArrayLike, epsilon: ArrayLike, bits: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A state's best value, and a column drawn by the random `bits`.

    The draw is uniform among the best columns or, with chance `epsilon`, among all available ones.
    """
    width = q.shape[1]
    # Unrolled scalar reads: XLA compiles a reduction to a loop that costs more than a short row,
    # and reading a whole row just after writing to it can make XLA copy the table.
    over_columns = partial(lax.fori_loop, 0, width, unroll=min(width, 32))

    # Priorities are compared as floats, where they fit into a positive one's bits. A compiler turns
    # the maximum of integers into branches, which are as hard to predict as the draw.
    kind, shift, least = (jnp.float32, 2, 1 << 23) if width <= 2**14 else (jnp.uint32, 0, 0)

    def higher(column: jax.Array, best: jax.Array) -> jax.Array:
        return jnp.where(best > take(q, state, column), best, take(q, state, column))

    def luckier(column: jax.Array, carry: tuple[jax.Array, jax.Array]) -> Any:
        # Each column has a random priority, whose low bits say which column it is.
        luck, top = carry
        priority = ((luck >> shift) + jnp.uint32(least + column)).view(kind)
        priority = jnp.where(take(q, state, column) >= floor, priority, 0)
        return luck * np.uint32(0x915F77F5), jnp.where(top > priority, top, priority)

    best = over_columns(higher, jnp.float32(-jnp.inf))
    explores = (bits >> 16) < jnp.uint32(jnp.ceil(epsilon * 2**16))
    floor = jnp.where(explores, jnp.finfo(jnp.float32).min, best)
    _, top = over_columns(luckier, (bits << 16, kind(0)))
    return best, top.view(jnp.int32) & (0xFFFF >> shift)


def train(key: jax.Array, smdp: SemiMDP, settings: QLearning, evaluate_at: Any) -> Result:
    """Learn one task from scratch. Map over keys, tables or settings for a batch.

    Args:
        evaluate_at: The budget in primitive steps, or rising step counts that end in it. Each
            evaluation sees the decisions that had ended by its step.
    """
    result: Result = hardware.on_host(_train, key, smdp, settings, check_marks(evaluate_at))
    return result


def train_tasks(key: jax.Array, tables: Table, settings: QLearning, evaluate_at: Any) -> Result:
    """`train` on each of a batch of tables, with results in NumPy."""
    return train_together([key], [tables], settings, evaluate_at)[0]


def train_together(
    keys: Sequence[jax.Array], batches: Sequence[SemiMDP], settings: QLearning, evaluate_at: Any
) -> list[Result]:
    """`train_tasks` for each key and batch, as one program where their shapes allow it.

    A task's result depends only on its batch's key and its place in that batch.
    """
    results: dict[int, Result] = {}
    for alike in parallel.alike(batches):
        rows = _rows([keys[i] for i in alike], [batches[i] for i in alike])
        each = partial(parallel.map_rows, _train)
        trained = hardware.on_host(each, rows, settings, check_marks(evaluate_at))
        tasks = len(trained.q) // len(alike)
        for place, number in enumerate(alike):
            part = slice(place * tasks, (place + 1) * tasks)
            results[number] = jax.tree.map(itemgetter(part), trained)
    return [results[i] for i in range(len(batches))]


def _rows(keys: list[jax.Array], batches: list[SemiMDP]) -> tuple[jax.Array, SemiMDP]:
    """A key and a semi-MDP for each task of all batches."""
    tasks = len(jax.tree.leaves(batches[0])[0])
    task_keys = [jax.random.split(key, tasks) for key in keys]
    pairs = list(zip(task_keys, batches, strict=True))
    return pairs[0] if len(pairs) == 1 else _concatenated(pairs)


@jax.jit
def _concatenated(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *x: jnp.concatenate(x), *trees)


@jax.jit
def _train(key: jax.Array, smdp: SemiMDP, settings: QLearning, marks: jax.Array) -> Result:
    seed_key, key = jax.random.split(key)
    seed = jax.random.bits(seed_key, (), jnp.uint32)
    first = initial_values(smdp.levels, settings)
    if isinstance(table := plain(smdp), Table):  # another world may use what a kernel cannot hold
        links = intra_option.link(table) if settings.updates == "intra-option" else None
        blind = jax.tree.map(
            lambda x: x.replace(obs=None) if _is_table(x) else x, smdp, is_leaf=_is_table
        )
        return hardware.kernel(_learn)(key, seed, blind, settings, marks, first, links)
    if settings.updates == "intra-option":
        raise ValueError("intra-option learning needs a table, which keeps each option's steps")
    return _learn(key, seed, smdp, settings, marks, first)


def _is_table(x: Any) -> bool:
    return isinstance(x, Table)


def _first_values(smdp: SemiMDP, first: jax.Array, epsilon: ArrayLike, seed: jax.Array) -> _Values:
    choices, available = smdp.columns()
    if choices.shape[1] > 0xFFFF:
        raise ValueError(f"a state has {choices.shape[1]:,} choices; the limit is 65,535")
    q = jnp.where(available, first[jnp.uint32(choices)], -jnp.inf)
    draw = jax.vmap(lambda row, bits: epsilon_greedy(row[None], 0, epsilon, bits))
    return _Values(q, *draw(q, random_bits(seed, -1 - jnp.arange(len(q)))))


def _learn(
    key: jax.Array,
    seed: jax.Array,
    smdp: SemiMDP,
    settings: QLearning,
    marks: jax.Array,
    first: jax.Array,
    links: Any = None,
) -> Result:
    values = _first_values(smdp, first, settings.epsilon, seed)
    reset_key, world_key, evaluation_key = jax.random.split(key, 3)
    decay = settings.anneal_alpha / marks[-1]
    inside = links is not None
    table: Any = plain(smdp)
    lean = isinstance(smdp, Table) and hardware.on_cpu() and not inside
    decide_early = table.early_decider() if lean else None

    def whose_turn(decision: jax.Array, slots: Any) -> tuple[jax.Array, Any]:
        actor = jnp.uint32(decision) % settings.actors
        return actor, jax.tree.map(lambda x: take(x, actor), slots)

    def act(
        decide: Any, values: _Values, decision: jax.Array, slots: Any, steps: jax.Array
    ) -> tuple[Any, ...]:
        actor, slot = whose_turn(decision, slots)
        state = smdp.situation(slot).index
        slot, last = decide(jax.random.fold_in(world_key, decision), slot, take(values.plan, state))
        column = last.choice  # exploration around the semi-MDP may overrule the plan
        value = take(values.q, state, column)
        error = target(last.outcome, take(values.best, last.after.index)) - value
        value += settings.alpha * (1 - decay * steps) * error
        pending = _Update(state, column, value, last.outcome.length if inside else None)
        slots = jax.tree.map(lambda x, new: put(x, new, actor), slots, slot)
        return slots, steps + last.outcome.length, pending

    def replan(values: _Values, q: jax.Array, state: jax.Array, draw: jax.Array) -> _Values:
        best, plan = epsilon_greedy(q, state, settings.epsilon, random_bits(seed, draw))
        return _Values(q, put(values.best, best, state), put(values.plan, plan, state))

    def learn_inside(values: _Values, pending: _Update, steps: jax.Array) -> _Values:
        def step(i: jax.Array, carry: tuple[_Values, jax.Array]) -> tuple[_Values, jax.Array]:
            values, state = carry
            action = jnp.int32(take(table.path, pending.state, pending.column, i))
            done = jnp.where(i == 0, pending.column, -1)
            alpha = settings.alpha * (1 - decay * steps)
            q, reached = intra_option.learn_step(
                table, links, values.q, values.best, (state, action), done, alpha
            )
            return replan(values, q, state, ~(steps - i) - len(q)), reached

        return lax.fori_loop(0, pending.length, step, (values, pending.state))[0]

    def update(decide: Any, learner: _Learner) -> _Learner:
        values, visits, decisions, slots, steps, pending = learner
        state, column, value, _ = pending
        values = replan(values, put(values.q, value, state, column), state, decisions)
        values = learn_inside(values, pending, steps) if inside else values
        visits = put(visits, take(visits, state, column) + 1, state, column)
        acted = act(decide, values, decisions + 1, slots, steps)
        return _Learner(values, visits, decisions + 1, *acted)

    def advance(mark: jax.Array, learner: _Learner) -> _Learner:
        """One update and, in a kernel, a leaner loop of more until a time limit draws near."""
        learner = update(smdp.decide, learner)
        if not lean:
            return learner

        def early(learner: _Learner) -> jax.Array:
            _, slot = whose_turn(learner.decisions + 1, learner.slots)
            return (learner.steps <= mark) & table.is_early(slot)

        return lax.while_loop(early, partial(update, decide_early), learner)

    def learn_until(learner: _Learner, mark: jax.Array) -> tuple[_Learner, Any]:
        learner = lax.while_loop(lambda x: x.steps <= mark, partial(advance, mark), learner)
        policy, key = _greedy(learner.values), jax.random.fold_in(evaluation_key, mark)
        episode = evaluate(key, plain(smdp), lambda situation: take(policy, situation.index))
        return learner, (episode, learner.decisions)

    zero, visits = jnp.int32(0), jnp.zeros(values.q.shape, jnp.int32)
    slots = jax.vmap(smdp.reset)(jax.random.split(reset_key, settings.actors))
    learner = _Learner(values, visits, zero, *act(smdp.decide, values, zero, slots, zero))
    learner, (curve, decisions) = lax.scan(learn_until, learner, marks)
    return Result(learner.values.q, _greedy(learner.values), learner.visits, curve, decisions)


def _greedy(values: _Values) -> jax.Array:
    """Each state's first best column. With the maximum at hand, this is quicker than `argmax`."""
    width = values.q.shape[1]

    def earlier(i: jax.Array, policy: jax.Array) -> jax.Array:
        column = jnp.int32(width - 1 - i)
        return jnp.where(values.q[:, column] >= values.best, column, policy)

    return lax.fori_loop(
        0, width, earlier, jnp.zeros(len(values.q), jnp.int32), unroll=min(width, 32)
    )
