"""Q-learning against a compiled scalar loop and simpleoptions, all on the same MetaGrid tasks."""

import gc
from functools import partial
from operator import itemgetter

import jax
import numpy as np
from fractures import ENV, hierarchy
from measure import TWICE, Comparison, Run, best_rates, installed, side_by_side

from jaxskills.agents import q_learning
from jaxskills.hyperparameters import PAPER_LEARNER, QLearning
from jaxskills.options import Executor, Primitives, Table, tabulate_tasks
from jaxskills.studies import metagrid

KEY = jax.random.key(0)
LEARNERS = {"default": QLearning(), "paper": PAPER_LEARNER}
# Each size's tasks and steps: the study's own, and then eleven times the states of 21x21.
SIZES = {"14x14": (50, 12_000), "21x21": (50, 61_000), "70x70": (4, 1_000_000)}
DEPTH = 3


def on_tables(tables: Table, learner: QLearning, budget: int) -> int:
    return int(q_learning.train_tasks(KEY, tables, learner, budget).decisions.sum())


def on_executor(executor: Executor, learner: QLearning) -> int:
    budget = 10_000 if executor.options.num_options else 1_000_000
    return int(q_learning.train(KEY, executor, learner, budget).decisions.sum())


def scalar(tables: Table, learner: QLearning, budget: int) -> Run:
    import scalar_loop

    q = np.asarray(q_learning.initial_values(tables.levels[0], learner))[tables.choices]
    reward, _, discount, length, terminated, _ = tables.outcome
    arrays = tables.available.sum(axis=-1), tables.next_state, reward, discount, length, terminated
    settings = learner.actors, learner.alpha, learner.epsilon, budget

    def learn() -> int:
        tasks = zip(q.copy(), *arrays, tables.start, tables.max_steps, strict=True)
        return sum(scalar_loop.learn(*task, *settings, seed) for seed, task in enumerate(tasks))

    return learn


def simpleoptions(tables: Table, learner: QLearning) -> dict[str, float]:
    """Timed apart: whichever run came after it would find its tables out of the cache."""
    if not installed("simpleoptions"):
        return {}
    import simpleoptions_peer

    gc.freeze()  # or the collection that ends each of its runs would scan all of JAX
    run = simpleoptions_peer.prepare(jax.tree.map(itemgetter(0), tables), learner, 20_000)
    return {"simpleoptions": best_rates(run, repeats=2)[0]}


def main() -> None:
    sets = {"no options": Primitives(ENV.num_actions), f"depth {DEPTH}": hierarchy(DEPTH)}
    table = Comparison("Decisions a second", {"Scalar loop": 0.7, "simpleoptions": TWICE})
    for size, (count, budget) in SIZES.items():
        tasks = metagrid.tasks(size, "test", 0, count)
        for label, options in sets.items():
            tables = tabulate_tasks(ENV, tasks, options)
            host = jax.device_get(tables)
            for name, learner in LEARNERS.items():
                runs = {None: partial(on_tables, tables, learner, budget)}
                if installed("Scalar loop"):
                    runs["Scalar loop"] = scalar(host, learner, budget)
                rates, peer = (
                    side_by_side(runs, repeats=4, in_a_row=2),
                    simpleoptions(host, learner),
                )
                table.add(f"{size}, {label}, {name}, tables", rates[None], rates | peer)
                if name == "default" and size != "21x21":
                    executor = Executor(ENV, jax.tree.map(itemgetter(0), tasks), options)
                    (rate,) = best_rates(partial(on_executor, executor, learner), repeats=2)
                    # With options it searches for fractures, which the peer's table spares it.
                    same_work = {} if options.num_options else peer
                    table.add(f"{size}, {label}, {name}, executor", rate, same_work)
