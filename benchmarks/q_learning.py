"""Decisions a second on one core: Q-learning against a compiled scalar loop and simpleoptions.

    python benchmarks/q_learning.py [--size 21]

All three learn the same MetaGrid tables, with FraCOs options of each depth.
"""

import argparse
import gc
import time
from functools import partial

import jax
import numpy as np
import scalar_loop
import simpleoptions_peer
from measure import best_rates, use_one_core

import envs_jax
from jaxskills import fracos
from jaxskills.agents import q_learning
from jaxskills.hyperparameters import PAPER_LEARNER, QLearning
from jaxskills.options import Table, tabulate_tasks
from jaxskills.studies import metagrid


def ours(tables: Table, learner: QLearning, budget: int) -> int:
    return int(q_learning.train_tasks(jax.random.key(0), tables, learner, budget).decisions.sum())


def scalar(tables: Table, q: np.ndarray, learner: QLearning, budget: int) -> int:
    reward, _, discount, length, terminated, _ = tables.outcome
    arrays = tables.available.sum(axis=-1), tables.next_state, reward, discount, length, terminated
    settings = learner.actors, learner.alpha, learner.epsilon, budget
    tasks = zip(q.copy(), *arrays, tables.start, tables.max_steps, strict=True)
    return sum(scalar_loop.learn(*task, *settings, seed) for seed, task in enumerate(tasks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=21)
    parser.add_argument("--tasks", type=int, default=50)
    args = parser.parse_args()
    use_one_core()
    setting = metagrid.setting(f"{args.size}x{args.size}")
    budget = setting.budget["default"]
    env, _ = envs_jax.make("MetaGrid")
    sources = metagrid.tasks("14x14", "source", 0, 100)
    options = fracos.discover(jax.random.key(0), env, sources, depth=4)
    tasks = metagrid.tasks(setting.name, "test", 0, args.tasks)

    print(f"{args.tasks} tasks at {setting.name}, {budget:,} steps each. Decisions a second:")
    gc.freeze()  # or the collection that ends each simpleoptions run would scan all of JAX
    print("learner depth  jaxskills  scalar loop  ratio  simpleoptions  ratio  first call")
    for depth in range(5):
        tables = tabulate_tasks(env, tasks, options.up_to(depth))
        host = jax.device_get(tables)
        for name, learner in {"default": QLearning(), "paper": PAPER_LEARNER}.items():
            values = np.asarray(q_learning.initial_values(host.levels[0], learner))
            start = time.perf_counter()
            ours(tables, learner, budget)
            first_call = time.perf_counter() - start
            rate, loop = best_rates(
                partial(ours, tables, learner, budget),
                partial(scalar, host, values[host.choices], learner, budget),
            )
            # Timed apart: whichever run came after it would find its tables out of the cache.
            first_task = jax.tree.map(lambda x: x[0], host)
            (peer,) = best_rates(simpleoptions_peer.prepare(first_task, learner, 50_000), repeats=2)
            print(
                f"{name:7} {depth:5} {rate / 1e6:9.1f}M {loop / 1e6:11.1f}M {rate / loop:6.2f} "
                f"{peer / 1e3:13.0f}k {rate / peer:6.0f} {first_call:9.2f} s"
            )


if __name__ == "__main__":
    main()
