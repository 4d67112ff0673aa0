"""A gymnax world, with or without options, as a Gymnasium environment."""

import os
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxskills.gym.steps import Step, checked
from jaxskills.hardware import Bundle
from jaxskills.options import (
    Executor,
    OptionSet,
    Outcome,
    Primitives,
    Table,
    load,
    semi_mdp,
    table,
    wrap,
)

_PIXELS_A_CELL = 16


class _Decision(NamedTuple):
    obs: Any
    mask: Any
    outcome: Outcome
    truncated: Any


class _Lookups:
    """Decisions from a table, in NumPy."""

    def __init__(self, whole: Table) -> None:
        self.on_device, self.table = whole, jax.device_get(whole)
        self.outcomes = np.rec.fromarrays(self.table.outcome)

    def reset(self, seed: int) -> tuple[Any, Any]:
        self.state, self.time = int(self.table.start), 0
        return self.table.obs[self.state], self.table.available[self.state]

    def decide(self, choice: int) -> _Decision:
        outcome = Outcome(*self.outcomes.item(self.state, choice))
        truncated = self.time + outcome.length >= self.table.max_steps
        if truncated:  # perhaps inside the option, which the table knows how to cut
            slot = table.Slot(jnp.int32(self.state), jnp.int32(self.time))
            last = jax.device_get(_decide(self.on_device, jax.random.key(0), slot, choice)[1])
            self.state, outcome = int(last.after.index), Outcome(*(x.item() for x in last.outcome))
        else:
            self.state = self.table.next_state.item(self.state, choice)
        self.time += int(outcome.length)
        return _Decision(
            self.table.obs[self.state], self.table.available[self.state], outcome, truncated
        )

    def world_state(self, env: Any, params: Any) -> Any:
        return env.state_at(self.state, params)


_decide = jax.jit(Table.decide)


class _Calls:
    """Decisions from the executor: one compiled call each, however long the option."""

    def __init__(self, smdp: Executor) -> None:
        def reset(seed: jax.Array) -> tuple[Bundle, Any]:
            key, first = jax.random.split(jax.random.key(seed))
            slot = smdp.reset(first)
            return Bundle.of((key, slot)), (slot.situation.obs, slot.situation.mask)

        def decide(carry: Bundle, choice: jax.Array) -> tuple[Bundle, jax.Array]:
            key, slot = carry.open()
            key, now = jax.random.split(key)
            slot, last = smdp.finish(now, slot, choice)
            seen = last.outcome, last.truncated, last.after.mask, last.after.obs
            return Bundle.of((key, slot)), jnp.float32(ravel_pytree(seen)[0])

        self._reset, self._decide = jax.jit(reset), jax.jit(decide)

    def reset(self, seed: int) -> Any:
        self.carry, (obs, mask) = self._reset(seed)
        self._obs_shape, self._choices = obs.shape, len(mask)
        return obs, mask

    def decide(self, choice: int) -> _Decision:
        self.carry, seen = self._decide(self.carry, choice)
        seen, facts = np.asarray(seen), len(Outcome._fields) + 1
        *sums, length, terminated, cut_short, truncated = seen[:facts].tolist()
        flags: tuple[Any, ...] = int(length), bool(terminated), bool(cut_short)
        mask, obs = seen[facts : facts + self._choices] > 0, seen[facts + self._choices :]
        return _Decision(obs.reshape(self._obs_shape), mask, Outcome(*sums, *flags), truncated)

    def world_state(self, env: Any, params: Any) -> Any:
        return self.carry.open()[1].state


class JaxEnv(gymnasium.Env[Any, Any]):
    """See `from_gymnax`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self, env: Any, params: Any, options: OptionSet, gamma: float, render_mode: str | None
    ) -> None:
        if render_mode not in (None, "rgb_array") or (render_mode and not hasattr(env, "pixels")):
            raise ValueError(f"{env.name} has no render mode {render_mode!r}")
        self._world, self._params, self.render_mode = env, params, render_mode
        smdp: Any = semi_mdp(env, params, options, gamma)
        self._decisions = _Lookups(smdp) if isinstance(smdp, Table) else _Calls(smdp)
        box = wrap(env, options).observation_space(params)
        low, high = (np.broadcast_to(np.float32(x), box.shape) for x in (box.low, box.high))
        self.observation_space = gymnasium.spaces.Box(low, high)
        self._choices = options.num_actions + options.num_options
        self.action_space = gymnasium.spaces.Discrete(self._choices)
        self._mask: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        obs, mask = self._decisions.reset(int(self.np_random.integers(2**31)))
        self._mask = np.asarray(mask)
        return np.array(obs, np.float32), {"mask": self.action_masks()}

    def step(self, action: Any) -> Step:
        choice = checked(action, self._choices, self._mask)
        obs, mask, outcome, truncated = self._decisions.decide(choice)
        self._mask = np.asarray(mask)
        info = outcome.info() | {"mask": self.action_masks()}
        reward, terminated = float(outcome.raw_reward), bool(outcome.terminated)
        return np.array(obs, np.float32), reward, terminated, bool(truncated), info

    def action_masks(self) -> np.ndarray:
        """Which actions can be chosen now, [actions]."""
        return np.array(self._mask)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        state = self._decisions.world_state(self._world, self._params)
        image = np.asarray(self._world.pixels(state, self._params))
        return image.repeat(_PIXELS_A_CELL, axis=0).repeat(_PIXELS_A_CELL, axis=1)


def from_gymnax(
    env: Any,
    params: Any = None,
    options: OptionSet | str | os.PathLike[str] | None = None,
    gamma: float = 0.99,
    render_mode: str | None = None,
) -> JaxEnv:
    """A Gymnasium environment whose actions are a gymnax world's, and then any options.

    A step runs a whole option and pays its undiscounted reward. `info` holds the next `mask`, and
    the option's `length`, `discount`, `discounted_reward` and `cut_short`.

    Args:
        options: A set, or the folder of a saved one.
    """
    if not isinstance(options, OptionSet):
        options = Primitives(env.num_actions) if options is None else load(options)
    return JaxEnv(
        env, env.default_params if params is None else params, options, gamma, render_mode
    )
