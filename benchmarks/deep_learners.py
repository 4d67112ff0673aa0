"""Steps a second on one core: PPO and DQN against rejax, and PPO against Stable-Baselines3.

    python benchmarks/deep_learners.py [--units 64] [--learners ppo ppo-small dqn sb3]

All learn MiniGrid's Four Rooms 1 with the same networks, batches and update counts.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rejax
from flax import linen as nn
from measure import best_rates, use_one_core
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

import envs_jax
from jaxskills.agents import dqn, ppo
from jaxskills.agents.evaluation import evaluate
from jaxskills.hyperparameters import DQN, PPO
from jaxskills.options import Executor, Primitives, Table, tabulate

STEPS = 32_768


class FiveValues:
    """rejax expects gymnax's older `step`."""

    def __init__(self, env: Any) -> None:
        self.env, self.reset, self.default_params = env, env.reset, env.default_params
        self.action_space, self.observation_space = env.action_space, env.observation_space

    def step(self, *args: Any) -> tuple[Any, ...]:
        obs, state, reward, terminated, truncated, info = self.env.step(*args)
        return obs, state, reward, terminated | truncated, info


class ZeroStart(DiscreteQNetwork):
    """rejax's network with its last layer at zero, as ours starts. Otherwise neither learns."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.hidden_layer_sizes:
            x = nn.relu(nn.Dense(size)(x))
        return nn.Dense(self.action_dim, kernel_init=nn.initializers.zeros)(x)


def peer_trainer(env: Any, params: Any, table: Table, settings: PPO | DQN) -> Callable:
    """From a key, whether rejax's greedy policy ends the task after training."""
    shared = {"env": FiveValues(env), "env_params": params, "total_timesteps": STEPS}
    shared |= {"eval_freq": STEPS, "num_envs": settings.actors, "skip_initial_evaluation": True}
    shared |= {"learning_rate": settings.learning_rate, "max_grad_norm": settings.max_grad_norm}
    if isinstance(settings, PPO):
        algorithm = rejax.PPO.create(
            **shared,
            agent_kwargs={"activation": "relu", "hidden_layer_sizes": settings.policy_layers},
            num_steps=settings.ticks,
            num_epochs=settings.epochs,
            num_minibatches=settings.minibatches,
            ent_coef=settings.entropy,
        )
    else:
        algorithm = rejax.DQN.create(
            **shared,
            buffer_size=settings.capacity,
            fill_buffer=settings.warmup,
            batch_size=settings.batch,
            target_update_freq=settings.target_period * settings.actors,
            polyak=0.0,
            ddqn=False,
            exploration_fraction=settings.exploration,
        ).replace(agent=EpsilonGreedyPolicy(ZeroStart)(settings.layers, nn.relu, 3))

    def solved(algorithm: Any, state: Any, key: jax.Array) -> jax.Array:
        def greedy(situation: Any) -> jax.Array:
            obs = situation.obs[None]
            if isinstance(settings, DQN):
                return algorithm.agent.apply(state.q_ts.params, obs).argmax()
            return algorithm.actor.apply(state.actor_ts.params, obs, method="_action_dist").mode()[
                0
            ]

        return evaluate(key, table, greedy).terminated

    return lambda key: algorithm.replace(eval_callback=solved).train(key)[1][-1]


def our_trainer(smdp: Any, settings: PPO | DQN) -> Callable:
    agent = ppo if isinstance(settings, PPO) else dqn
    return lambda key: agent.train(key, smdp, settings, STEPS).curve.terminated[-1]


def measure(train: Callable, seeds: int) -> tuple[float, float, int]:
    """Steps a second, seconds to compile, and the seeds that end the task."""
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    keys, train = (keys[0], train) if seeds == 1 else (keys, jax.vmap(train))
    jax.clear_caches()
    start = time.perf_counter()
    compiled = jax.jit(train).lower(keys).compile()
    compiling, fastest = time.perf_counter() - start, np.inf
    for _ in range(3 if seeds == 1 else 1):
        start = time.perf_counter()
        solved = int(compiled(keys).sum())
        fastest = min(fastest, time.perf_counter() - start)
    return seeds * STEPS / fastest, compiling, solved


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

        return jax.lax.fori_loop(0, 5000, again, (a, a @ b))[1]

    run = partial(jax.jit(chain), jnp.zeros((rows, inner)), jnp.zeros((inner, columns)))
    return 1 / best_rates(lambda: 5000 + 0 * run().block_until_ready().size)[0]


def stable_baselines_rate(table: Table, settings: PPO) -> float:
    """On a world that costs it only a list lookup."""
    import gymnasium
    import stable_baselines3
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv

    obs = np.array(table.obs)
    next_state = table.next_state.tolist()
    ends = table.outcome.terminated.tolist()

    class World(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 1, obs.shape[1:])
        action_space = gymnasium.spaces.Discrete(3)

        def reset(self, **_: Any) -> tuple[Any, ...]:
            self.state, self.left = int(table.start), int(table.max_steps)
            return obs[self.state], {}

        def step(self, action: int) -> tuple[Any, ...]:
            ended = ends[self.state][action]
            self.state, self.left = next_state[self.state][action], self.left - 1
            return obs[self.state], float(ended), ended, self.left == 0, {}

    torch.set_num_threads(1)
    model = stable_baselines3.PPO(
        "MlpPolicy",
        DummyVecEnv([World] * settings.actors),
        n_steps=settings.ticks,
        n_epochs=settings.epochs,
        batch_size=settings.actors * settings.ticks // settings.minibatches,
        policy_kwargs={"net_arch": list(settings.policy_layers), "activation_fn": torch.nn.ReLU},
        device="cpu",
    )
    return best_rates(lambda: model.learn(2048).num_timesteps, repeats=2)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--units", type=int, default=64)
    parser.add_argument("--learners", nargs="+", default=["ppo", "ppo-small", "dqn", "sb3"])
    args = parser.parse_args()
    use_one_core()
    env, params = envs_jax.make("MiniGridFourRooms", task=1)
    table, layers = tabulate(env, params, Primitives(3)), (args.units,) * 2
    shared = {"actors": 4, "learning_rate": 0.001}
    learners = {
        "ppo": PPO(
            **shared,
            ticks=128,
            epochs=8,
            minibatches=8,
            policy_layers=layers,
            critic_layers=layers,
            entropy=0.01,
        ),
        "ppo-small": PPO(epochs=10, learning_rate=0.005),  # as the studies run it
        "dqn": DQN(
            **shared, layers=layers, capacity=STEPS, warmup=1024, target_period=64, exploration=0.5
        ),
    }
    peak = peak_flops()
    print(f"Matrix peak: {peak / 1e9:.0f} GFLOPS")
    print("learner   seeds program   steps/s  ratio  of limit  compile  solved")
    for name, settings in learners.items():
        programs = {
            "rejax": partial(peer_trainer, env, params, table, settings),
            "table": partial(our_trainer, table, settings),
            "executor": partial(our_trainer, Executor(env, params, Primitives(3)), settings),
        }
        for seeds in (1, 8) if name in args.learners else ():
            rates = {}
            for program, build in programs.items():
                rate, compiling, solved = measure(build(), seeds)
                rates[program], share = rate, rate * flops_per_step(settings, 104) / peak
                ratio = rate / rates["rejax"]
                print(
                    f"{name:9} {seeds:5} {program:8} {rate / 1e3:7.0f}k {ratio:6.2f} "
                    f"{share:9.0%} {compiling:6.1f} s {solved:5}/{seeds}"
                )
        if isinstance(settings, PPO) and name in args.learners:
            print(f"{name}'s products alone allow {bare_rate(settings, 104) / 1e3:.0f}k")
    if "sb3" in args.learners:
        ours = measure(our_trainer(table, learners["ppo"]), 1)[0]
        theirs = stable_baselines_rate(table, learners["ppo"])
        print(f"PPO {ours / 1e3:.0f}k, Stable-Baselines3 {theirs / 1e3:.1f}k: {ours / theirs:.0f}x")


if __name__ == "__main__":
    main()
