"""The PPO and DQN of Stable-Baselines3 and of SBX, its port to JAX, with our settings."""

import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
from measure import MODULES, Run

from jaxskills import hardware
from jaxskills.hyperparameters import DQN, DQN_UPDATES, PPO
from jaxskills.options import Table

STEPS = 2048  # of a timed run


def world(table: Table) -> Callable[[], gymnasium.Env]:
    """A table as an environment whose step costs the peer only a list lookup."""
    table = jax.device_get(table)
    obs, next_state = list(table.obs), table.next_state.tolist()
    ends = table.outcome.terminated.tolist()

    class World(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 1, table.obs.shape[1:])
        action_space = gymnasium.spaces.Discrete(table.next_state.shape[1])

        def reset(self, **_: Any) -> tuple[Any, ...]:
            self.state, self.left = int(table.start), int(table.max_steps)
            return obs[self.state], {}

        def step(self, action: int) -> tuple[Any, ...]:
            ended = ends[self.state][action]
            self.state, self.left = next_state[self.state][action], self.left - 1
            return obs[self.state], float(ended), ended, self.left == 0, {}

    return World


def prepare(peer: str, make: Callable[[], gymnasium.Env], settings: PPO | DQN) -> Run:
    """Each run goes on learning, so that only the first pays for compiling and for warming up."""
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv

    torch.set_num_threads(hardware.cores())
    library, worlds = importlib.import_module(MODULES[peer]), DummyVecEnv([make] * settings.actors)
    layers = settings.policy_layers if isinstance(settings, PPO) else settings.layers
    relu = jax.nn.relu if peer == "SBX" else torch.nn.ReLU
    # Stable-Baselines3 advises the CPU for networks like these. SBX runs where JAX does.
    shared = {"policy_kwargs": {"net_arch": list(layers), "activation_fn": relu}, "device": "cpu"}
    if isinstance(settings, PPO):
        batch = settings.actors * settings.ticks // settings.minibatches
        own = {"n_steps": settings.ticks, "n_epochs": settings.epochs, "batch_size": batch}
    else:  # updates come in groups, as ours do, which is quicker for both
        own = {"train_freq": DQN_UPDATES * settings.ticks, "gradient_steps": DQN_UPDATES}
        own |= {"batch_size": settings.batch, "buffer_size": settings.capacity}
        own |= {"target_update_interval": settings.target_period * settings.actors}
    model = getattr(library, type(settings).__name__)("MlpPolicy", worlds, **shared, **own)

    def learn() -> int:
        before = model.num_timesteps
        return model.learn(STEPS, reset_num_timesteps=False).num_timesteps - before

    return learn
