"""PPO and DQN against rejax, SBX and Stable-Baselines3, with the same networks and updates."""

import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import stable_baselines_peer
from measure import TWICE, Comparison, Run, best_rates, heading, installed, row, short, side_by_side

import envs_jax
from jaxskills.agents import dqn, ppo
from jaxskills.hyperparameters import DQN, PPO
from jaxskills.options import Executor, Primitives, semi_mdp, tabulate

STEPS, INPUTS = 32_768, 104
PYTHON_PEERS = "SBX", "Stable-Baselines3"


def ppo_with(*layers: int) -> PPO:
    batches = {"actors": 4, "ticks": 128, "epochs": 8, "minibatches": 8}
    networks = {"policy_layers": layers, "critic_layers": layers}
    return PPO(**batches, **networks, learning_rate=0.001, entropy=0.01)


def dqn_with(*layers: int) -> DQN:
    schedule = {"warmup": 1024, "target_period": 64, "exploration": 0.5}
    return DQN(actors=4, layers=layers, capacity=STEPS, learning_rate=0.001, **schedule)


# The settings, and the seeds that run at once.
LEARNERS = {
    "PPO, the studies' 32": (PPO(epochs=10, learning_rate=0.005), 1),
    "PPO, the studies' 32, 8 seeds": (PPO(epochs=10, learning_rate=0.005), 8),
    "PPO, 64x64": (ppo_with(64, 64), 1),
    "PPO, 200x200": (ppo_with(200, 200), 1),
    "DQN, 64x64": (dqn_with(64, 64), 1),
    "DQN, 200x200": (dqn_with(200, 200), 1),
}


def our_trainer(smdp: Any, settings: PPO | DQN) -> Callable:
    """From a key, whether the greedy policy ends the task after training."""
    agent = ppo if isinstance(settings, PPO) else dqn
    return lambda key: agent.train(key, smdp, settings, STEPS).curve.terminated[-1]


class Program:
    """A trainer, compiled for a number of seeds. As a `Run`, it notes how many end the task."""

    def __init__(self, train: Callable, seeds: int = 1) -> None:
        keys = jax.random.split(jax.random.PRNGKey(0), seeds)
        self.keys, train = (keys[0], train) if seeds == 1 else (keys, jax.vmap(train))
        jax.clear_caches()
        start = time.perf_counter()
        self.compiled = jax.jit(train).lower(self.keys).compile()
        self.compiling, self.seeds = time.perf_counter() - start, seeds

    def __call__(self) -> int:
        self.solved = int(np.sum(jax.device_get(self.compiled(self.keys))))
        return self.seeds * STEPS


def python_peers(world: Callable[[], gymnasium.Env], settings: PPO | DQN) -> dict[str, Run]:
    present = filter(installed, PYTHON_PEERS)
    return {peer: stable_baselines_peer.prepare(peer, world, settings) for peer in present}


def flops_per_step(settings: PPO | DQN, inputs: int) -> float:
    """The matrix products of the updates alone. The first layer needs no gradient for its input."""
    layers = settings.layers if isinstance(settings, DQN) else settings.policy_layers
    first, rest = 2 * inputs * layers[0], 2 * sum(m * n for m, n in pairwise((*layers, 3)))
    if isinstance(settings, DQN):
        return (3 * first + 4 * rest) * settings.batch / settings.actors
    return 2 * (2 * first + 3 * rest) * settings.epochs


def peak_flops() -> float:
    square, product = jnp.ones((1024, 1024)), jax.jit(jnp.matmul)
    return best_rates(lambda: 2 * product(square, square).block_until_ready().size * 1024)[0]


def bare_rate(settings: PPO, inputs: int) -> float:
    """The steps a second that PPO's matrix products alone allow, each at its own size.

    A small product runs well below the peak. Each is timed in its quickest layout, in a chain.
    """
    batch, seconds = settings.actors * settings.ticks // settings.minibatches, 0.0
    for outputs in (3, 1):
        for number, (m, n) in enumerate(pairwise((inputs, *settings.policy_layers, outputs))):
            for shape in [(batch, m, n), (m, batch, n), (batch, n, m)][: 3 if number else 2]:
                seconds += product_seconds(*shape)
    return batch / settings.epochs / seconds


@cache
def product_seconds(rows: int, inner: int, columns: int) -> float:
    def chain(a: jax.Array, b: jax.Array) -> jax.Array:
        def again(_: int, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            a = carry[0].at[0, 0].set(carry[1][0, 0])  # so that no product can be skipped
            return a, a @ b

        return jax.lax.fori_loop(0, 500, again, (a, a @ b))[1]

    run = partial(jax.jit(chain), jnp.zeros((rows, inner)), jnp.zeros((inner, columns)))
    return 1 / best_rates(lambda: 500 + 0 * run().block_until_ready().size)[0]


def main() -> None:
    env, params = envs_jax.make("MiniGridFourRooms", task=1)
    lookups = tabulate(env, params, Primitives(3))
    smdps = {"table": lookups, "executor": Executor(env, params, Primitives(3))}
    table = Comparison("Training steps a second", dict.fromkeys(("rejax", *PYTHON_PEERS), TWICE))
    peak, details = peak_flops(), []
    for name, (settings, seeds) in LEARNERS.items():
        programs = {way: Program(our_trainer(x, settings), seeds) for way, x in smdps.items()}
        if installed("rejax"):
            import rejax_peer

            peer = rejax_peer.trainer(env, params, lookups, settings, STEPS)
            programs["rejax"] = Program(peer, seeds)
        # They run one seed at a time, at the rate that the row before has shown.
        others = {} if seeds > 1 else python_peers(stable_baselines_peer.world(lookups), settings)
        rates = side_by_side(programs | others, repeats=2)
        for way in smdps:
            table.add(f"{name}, {way}", rates[way], rates)
        both = [programs[x] for x in ("table", "rejax") if x in programs]
        details.append(
            (
                name,
                f"{rates['table'] * flops_per_step(settings, INPUTS) / peak:.0%}",
                short(bare_rate(settings, INPUTS)) if isinstance(settings, PPO) else "",
                ", ".join(f"{x.compiling:.1f} s" for x in both),
                ", ".join(str(x.solved) for x in both),
            )
        )
    for name in "PPO, the studies' 32", "PPO, 64x64", "DQN, 64x64":
        settings, bridge = LEARNERS[name][0], semi_mdp(*envs_jax.from_gymnasium("CartPole-v1"))
        others = python_peers(partial(gymnasium.make, "CartPole-v1"), settings)
        ours = Program(our_trainer(bridge, settings))
        table.measure(f"{name}, host bridge to CartPole", ours, others, repeats=2)
    columns = ["Learner", "Of the peak", "Products alone", "Compiling", "Seeds solved"]
    heading(f"On a table, with a peak of {peak / 1e9:.0f} GFLOPS. Pairs are ours, rejax's", columns)
    for cells in details:
        row(*cells)
