"""rejax's PPO and DQN, with our settings."""

from collections.abc import Callable
from typing import Any

import jax
import rejax
from flax import linen as nn
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

from jaxskills.agents.evaluation import evaluate
from jaxskills.hyperparameters import DQN, PPO
from jaxskills.options import Table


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


def trainer(env: Any, params: Any, table: Table, settings: PPO | DQN, steps: int) -> Callable:
    """From a key, whether rejax's greedy policy ends the task after training."""
    shared = {"env": FiveValues(env), "env_params": params, "total_timesteps": steps}
    shared |= {"eval_freq": steps, "num_envs": settings.actors, "skip_initial_evaluation": True}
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
