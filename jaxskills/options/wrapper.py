"""A gymnax environment whose actions include the options."""

from typing import Any

import jax
from flax import struct
from gymnax.environments import environment, spaces

from jaxskills.options.contract import OptionSet, check_fits
from jaxskills.options.executor import Executor, Slot


@struct.dataclass
class WrappedState(environment.EnvState):
    slot: Slot

    @property
    def env_state(self) -> Any:
        """The state of the environment inside."""
        return self.slot.state

    @property
    def mask(self) -> jax.Array:
        """Which actions can be chosen here, [actions]."""
        return self.slot.situation.mask


class WithOptions(environment.Environment[WrappedState, Any]):
    """See `jaxskills.options.wrap`."""

    def __init__(self, env: Any, options: OptionSet, gamma: float) -> None:
        check_fits(options, env, env.default_params)
        self.env, self.options, self.gamma = env, jax.device_put(options), gamma

    @property
    def default_params(self) -> Any:
        return self.env.default_params

    @property
    def name(self) -> str:
        return f"{self.env.name} with options"

    @property
    def num_actions(self) -> int:
        return self.options.num_actions + self.options.num_options

    def step(
        self, key: jax.Array, state: WrappedState, action: Any, params: Any = None
    ) -> tuple[Any, ...]:
        obs, state, *rest, info = super().step(key, state, action, params)
        return obs, state, *rest, {**info, "mask": state.mask}

    def reset_env(self, key: jax.Array, params: Any) -> tuple[Any, WrappedState]:
        return _observed(Executor(self.env, params, self.options, self.gamma).reset(key))

    def step_env(
        self, key: jax.Array, state: WrappedState, action: Any, params: Any
    ) -> tuple[Any, ...]:
        executor = Executor(self.env, params, self.options, self.gamma)
        slot, (_, _, outcome, after, _, _) = executor.finish(key, state.slot, action)
        info = {
            "final_mask": after.mask,
            "length": outcome.length,
            "discount": outcome.discount,
            "discounted_reward": outcome.reward,
            "cut_short": outcome.cut_short,
        }
        return *_observed(slot), outcome.raw_reward, outcome.terminated, info

    def get_obs(self, state: WrappedState, params: Any = None, key: Any = None) -> Any:
        return state.slot.situation.obs

    def is_terminated(self, state: WrappedState, params: Any) -> jax.Array:
        return state.slot.run.outcome.terminated

    def is_truncated(self, state: WrappedState, params: Any) -> Any:
        return self.env.is_truncated(state.env_state, params)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: Any) -> Any:
        return self.env.observation_space(params)

    def render(self, state: WrappedState, params: Any) -> Any:
        return self.env.render(state.env_state, params)


def _observed(slot: Slot) -> tuple[Any, WrappedState]:
    return slot.situation.obs, WrappedState(time=slot.state.time, slot=slot)
