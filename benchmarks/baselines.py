"""What each baseline costs per primitive step, against its learner without it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from measure import best_rates, heading, row

import envs_jax
from jaxskills.agents import dqn, ppo, q_learning
from jaxskills.analysis.rankings import solved_rooms
from jaxskills.baselines import controls, dceo, graph_options, option_critic
from jaxskills.baselines.ez_greedy import ez_greedy
from jaxskills.hyperparameters import Baselines, QLearning
from jaxskills.options import Primitives, tabulate, tabulate_tasks
from jaxskills.studies.config import DecompositionConfig
from jaxskills.studies.decomposition.plan import make_plan
from jaxskills.studies.decomposition.transfer import CARRIERS

KEY = jax.random.key(0)
CONTROLS = "flat", "repeat", "random-macros"
Runs = dict[str, Callable[[], Any]]


def tabular(steps: int) -> Runs:
    """Nine Rooms."""
    env, params = envs_jax.make("NineRooms")
    seen, sizes = solved_rooms("nine-rooms", 0)[1].transitions, (env.num_states(params), 4, 16)
    sets = {name: controls.named(name, KEY, 4, Baselines()) for name in CONTROLS}
    sets |= {x: getattr(graph_options, x)(seen, *sizes) for x in ("eigenoptions", "betweenness")}
    one = jax.tree.map(lambda x: x[None], params)
    tables = {k: jax.tree.map(lambda x: x[0], tabulate_tasks(env, one, x)) for k, x in sets.items()}
    tables["ez-greedy"] = jax.device_put(ez_greedy(tables["flat"], 4, 0.02))
    train = partial(q_learning.train, KEY, evaluate_at=steps)
    runs = {name: partial(train, table, QLearning()) for name, table in tables.items()}
    for name in ("eigenoptions", "betweenness"):
        table, occupiable = jax.device_get(tables[name]), np.asarray(env.occupiable(params))
        first = table.path[occupiable, :, 0]
        agree = (first[:, 4:, None] == first[:, None]) & table.available[occupiable, 4:, None]
        work = f"{1 + agree.sum(axis=1).mean():.1f} updates a step, among {first.shape[1]} columns"
        inside = QLearning(updates="intra-option")
        runs[f"{name}, intra-option: {work}"] = partial(train, tables[name], inside)
    return runs


def deep(steps: int) -> tuple[Runs, Runs]:
    """Four Rooms 1, with the study's networks and batches."""
    env, params = envs_jax.make("MiniGridFourRooms")
    config = DecompositionConfig(methods=("all",), ppo={"ticks": 32})
    learners = make_plan("crossing", config).targets["four-rooms-1"].learners
    tables = {x: tabulate(env, params, controls.named(x, KEY, 3, Baselines())) for x in CONTROLS}
    tables["ez-greedy"], flat = ez_greedy(tables["flat"], 3), tabulate(env, params, Primitives(3))
    on_ppo = {x: partial(ppo.train, KEY, y, learners[f"ppo/{x}"], steps) for x, y in tables.items()}
    for name, kind in CARRIERS.items():
        settings = learners[f"ppo/{name}"]
        model = kind.begin(KEY, 104, ppo.networks_for(settings, 3), tasks=3)
        on_ppo[name] = partial(ppo.train, KEY, flat, settings, steps, model=model)
    agents = {"flat": dqn, "option-critic": option_critic, "dceo": dceo}
    return on_ppo, {
        x: partial(y.train, KEY, flat, learners[f"dqn/{x}"], steps) for x, y in agents.items()
    }


def report(learner: str, runs: Runs, steps: int) -> None:
    rates = best_rates(
        *(lambda run=run: jax.block_until_ready(run()) and steps for run in runs.values()),
        repeats=3,
    )
    for name, rate in zip(runs, rates, strict=True):
        row(learner, name, f"{1e9 / rate:,.0f} ns", f"{rates[0] / rate:.1f}")


def main() -> None:
    heading("The cost of a primitive step", ["Learner", "Method", "Time", "To `flat`"])
    report("Q-learning", tabular(2_000_000), 2_000_000)
    for learner, runs in zip(("PPO", "DQN"), deep(50_000), strict=True):
        report(learner, runs, 50_000)
