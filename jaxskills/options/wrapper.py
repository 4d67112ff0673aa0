"""A gymnax environment whose actions include the options."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

from jaxskills.options.contract import OptionSet, check_fits
from jaxskills.options.executor import Executor, Slot
from jaxskills.options.smdp import Transition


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

    @partial(jax.jit, static_argnames="self")
    def step(
        self, key: jax.Array, state: WrappedState, action: Any, params: Any = None
    ) -> tuple[Any, ...]:
        params = self.default_params if params is None else params
        step_key, reset_key = jax.random.split(key)
        executor = Executor(self.env, params, self.options, self.gamma)
        slot, last = executor.restart(reset_key, *executor.finish(step_key, state.slot, action))
        flags = {"terminated": last.outcome.terminated, "truncated": last.truncated}
        info = (
            _info(last) | flags | {"final_observation": last.after.obs, "mask": slot.situation.mask}
        )
        return *_observed(slot), last.outcome.raw_reward, *flags.values(), info

    def reset_env(self, key: jax.Array, params: Any) -> tuple[Any, WrappedState]:
        return _observed(Executor(self.env, params, self.options, self.gamma).reset(key))

    def step_env(
        self, key: jax.Array, state: WrappedState, action: Any, params: Any
    ) -> tuple[Any, ...]:
        executor = Executor(self.env, params, self.options, self.gamma)
        slot, last = executor.finish(key, state.slot, action)
        return *_observed(slot), last.outcome.raw_reward, last.outcome.terminated, _info(last)

    def get_obs(self, state: WrappedState, params: Any = None, key: Any = None) -> Any:
        return state.slot.situation.obs

    def is_terminated(self, state: WrappedState, params: Any) -> jax.Array:
        return state.slot.run.outcome.terminated

    def is_truncated(self, state: WrappedState, params: Any) -> Any:
        return self.env.is_truncated(state.env_state, params)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: Any) -> Any:
        space = self.env.observation_space(params)
        shape = jax.eval_shape(self.reset_env, jax.random.key(0), params)[0].shape
        if isinstance(space, spaces.Box):
            return space if tuple(space.shape) == shape else spaces.Box(-jnp.inf, jnp.inf, shape)
        return spaces.Box(*((0, 1) if hasattr(space, "n") else (-jnp.inf, jnp.inf)), shape)

    def render(self, state: WrappedState, params: Any) -> Any:
        return self.env.render(state.env_state, params)


def _info(last: Transition) -> dict[str, jax.Array]:
    return last.outcome.info() | {"final_mask": last.after.mask}


def _observed(slot: Slot) -> tuple[Any, WrappedState]:
    return slot.situation.obs, WrappedState(time=slot.state.time, slot=slot)
