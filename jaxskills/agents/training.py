"""The loop around PPO and DQN: the budget, evaluations, stopping early and counting visits."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxskills import hardware, parallel
from jaxskills.agents.evaluation import Evaluation, check_marks, evaluate
from jaxskills.agents.networks import masked
from jaxskills.hyperparameters import DQN, PPO, DeepPPO
from jaxskills.options import SemiMDP, Situation, Table, Transition
from jaxskills.options.smdp import plain

State = TypeVar("State")
# Visits are counted apart for the periods that end at these shares of the budget.
PERIODS = (1 / 27, 1 / 9, 1 / 3, 1)


class Agent(NamedTuple, Generic[State]):
    """A learner, as the loop needs it."""

    state: State
    # From a key, the state and the primitive steps so far: act and learn once.
    iterate: Callable[[jax.Array, State, jax.Array], tuple[State, Transition]]
    weights: Callable[[State], Any]  # of each network. The first's make the greedy policy
    scores: Callable[[Any, jax.Array], jax.Array]  # from those and an observation, [choices]


class Result(NamedTuple):
    params: Any  # Flax variables of the policy, or of the Q-network, at the last evaluation
    best_params: Any  # those at the first evaluation with the highest return
    curve: Evaluation  # [evaluations]
    decisions: jax.Array  # [evaluations] how many had been learned from
    steps: jax.Array  # [] primitive steps really taken: the last rollout runs past the budget
    visits: jax.Array | None  # [periods, states, columns] decisions made; for tables only
    weights: Any  # of every network, such as PPO's policy and critic, where training stopped
    diverged: jax.Array  # [] they hold NaN or infinity, which stopped training


class _Progress(NamedTuple):
    state: Any
    iteration: jax.Array
    steps: jax.Array
    decisions: jax.Array
    visits: jax.Array | None
    # The params and decisions before the latest iteration, which ran past the evaluation's step.
    before: tuple[Any, jax.Array]


class _Record(NamedTuple):
    best_params: Any
    best_return: jax.Array
    level_for: jax.Array  # evaluations in a row that ended the task without beating that
    latest: Evaluation


def check_budget(evaluate_at: Any, settings: PPO | DQN | DeepPPO) -> Any:
    """The steps to evaluate at as an array, refused if they allow no update."""
    marks = check_marks(evaluate_at)
    if not isinstance(marks, jax.core.Tracer) and marks[-1] < settings.least_budget:
        raise ValueError(
            f"a budget of {marks[-1]:,} steps is below the {settings.least_budget:,} that "
            f"{type(settings).__name__}'s first update needs"
        )
    return marks


def example(smdp: SemiMDP) -> Situation:
    """The shapes of a situation."""
    return jax.eval_shape(lambda: smdp.situation(smdp.reset(jax.random.key(0))))


@partial(jax.jit, static_argnums=0)
def compiled(learn: Callable[..., Result], *args: Any) -> Result:
    """`learn(*args)` as one program."""
    return hardware.long_loop(learn)(*args)


def train_each(train: Callable[..., Result], runs: Sequence[tuple[Any, ...]]) -> list[Result]:
    """`train(*run)` for each run's pytrees, such as (key, table, settings), with results in NumPy.

    A CPU's cores take a run each, and devices take those of one shape side by side. They compile
    once for each `train`, so it should not be made anew for each call.
    """
    if parallel.uses_threads():
        return parallel.on_cores(lambda run: jax.device_get(train(*run)), runs)
    results: dict[int, Result] = {}
    for numbers in parallel.alike(runs):
        batch = parallel.map_rows(train, jax.tree.map(_stacked, *(runs[i] for i in numbers)))
        results |= {number: jax.tree.map(itemgetter(i), batch) for i, number in enumerate(numbers)}
    return [results[number] for number in range(len(runs))]


def _stacked(*leaves: Any) -> Any:
    """On the host where it can be, since `jnp.stack` compiles for every count and shape."""
    is_key = jnp.issubdtype(jnp.result_type(leaves[0]), jax.dtypes.prng_key)
    return jnp.stack(leaves) if is_key else np.stack(leaves)


def run(
    key: jax.Array, smdp: SemiMDP, agent: Agent[Any], marks: jax.Array, patience: jax.Array
) -> Result:
    """Train until the last mark. An evaluation sees the updates whose steps had all been taken.

    With a `patience` above 0, training stops once that many evaluations in a row have ended the
    task without a better return. The rest of the curve then repeats the last.
    """
    learn_key, evaluation_key = jax.random.split(key)
    world = plain(smdp)

    def iterate(now: _Progress) -> _Progress:
        key = jax.random.fold_in(learn_key, now.iteration)
        state, seen = agent.iterate(key, now.state, now.steps)
        visits = now.visits
        if visits is not None:
            period = (now.steps >= jnp.array(PERIODS[:-1]) * marks[-1]).sum()
            visits = visits.at[period, seen.before.index, seen.choice].add(1)
        return _Progress(
            state,
            now.iteration + 1,
            now.steps + (seen.outcome.length * seen.valid).sum(dtype=jnp.int32),
            now.decisions + seen.valid.sum(dtype=jnp.int32),
            visits,
            before=(agent.weights(now.state)[0], now.decisions),
        )

    def judge(params: Any, record: _Record, mark: jax.Array) -> _Record:
        def greedy(situation: Situation) -> jax.Array:
            return masked(agent.scores(params, situation.obs), situation.mask).argmax()

        episode = evaluate(jax.random.fold_in(evaluation_key, mark), world, greedy)
        better = episode.episode_return > record.best_return
        best = hardware.select(better, (params, episode.episode_return), record[:2])
        return _Record(*best, (record.level_for * ~better + 1) * episode.terminated, episode)

    def finite(state: Any) -> jax.Array:
        return jnp.isfinite(ravel_pytree(agent.weights(state))[0]).all()

    def until(carry: tuple[_Progress, _Record], mark: jax.Array) -> tuple[Any, Any]:
        now, record = carry
        goes_on = ((patience == 0) | (record.level_for < patience)) & finite(now.state)
        now = lax.while_loop(lambda now: goes_on & (now.steps <= mark), iterate, now)
        params, decisions = now.before
        record = lax.cond(goes_on, lambda: judge(params, record, mark), lambda: record)
        return (now, record), (record.latest, decisions)

    zero, params = jnp.int32(0), agent.weights(agent.state)[0]
    shape = (len(PERIODS), *world.available.shape) if isinstance(world, Table) else None
    visits = None if shape is None else jnp.zeros(shape, jnp.int32)
    start = _Progress(agent.state, zero, zero, zero, visits, (params, zero))
    nothing = Evaluation(jnp.float32(0), zero, jnp.bool_(False))
    record = _Record(params, jnp.float32(-jnp.inf), zero, nothing)
    (end, record), (curve, decisions) = lax.scan(until, (start, record), marks)
    return Result(
        end.before[0],
        record.best_params,
        curve,
        decisions,
        end.steps,
        end.visits,
        agent.weights(end.state),
        ~finite(end.state),
    )
