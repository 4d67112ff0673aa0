"""Worlds, with or without options, as Gymnasium environments.

Importing this module registers ours, as `jaxskills/FourRooms-v0` and so on.
"""

import os
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import envs_jax
from envs_jax import host, registry
from jaxskills.options import (
    Executor,
    OptionSet,
    Outcome,
    Primitives,
    Table,
    executor,
    load,
    semi_mdp,
    table,
    wrap,
)
from jaxskills.options.contract import check_sizes, check_states, choice_mask

_PIXELS_A_CELL = 16
Step = tuple[Any, float, bool, bool, dict[str, Any]]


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
        def reset(seed: jax.Array) -> tuple[Any, Any]:
            key, first = jax.random.split(jax.random.key(seed))
            slot = smdp.reset(first)
            return (key, slot), (slot.situation.obs, slot.situation.mask)

        def decide(carry: Any, choice: jax.Array) -> tuple[Any, Any]:
            key, now = jax.random.split(carry[0])
            slot, last = smdp.finish(now, carry[1], choice)
            facts = ravel_pytree((last.outcome, last.truncated))[0]
            return (key, slot), (last.after.obs, last.after.mask, facts)

        self._reset, self._decide = jax.jit(reset), jax.jit(decide)

    def reset(self, seed: int) -> Any:
        self.carry, seen = self._reset(seed)
        return seen

    def decide(self, choice: int) -> _Decision:
        self.carry, (obs, mask, facts) = self._decide(self.carry, choice)
        *sums, length, terminated, cut_short, truncated = np.asarray(facts).tolist()
        flags: tuple[Any, ...] = int(length), bool(terminated), bool(cut_short)
        return _Decision(obs, mask, Outcome(*sums, *flags), truncated)

    def world_state(self, env: Any, params: Any) -> Any:
        return self.carry[1].state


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
        choice = _checked(action, self._choices, self._mask)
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


class WithOptions(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """A Gymnasium environment whose actions are `env`'s, counted from 0, and then the options.

    Steps and `info` are as in `from_gymnax`, and `info` also holds `env`'s from the last step.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], options: OptionSet, gamma: float = 0.99
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, options=options, gamma=gamma)
        super().__init__(env)
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        actions, self._first_action = host.discrete_actions(env.action_space, name)
        check_sizes(options, name, actions, host.observed_shape(env.observation_space))
        self._numbered = isinstance(env.observation_space, gymnasium.spaces.Discrete)
        states = gymnasium.spaces.flatdim(env.observation_space) if self._numbered else None
        check_states(options, name, states)
        self._choices = actions + options.num_options
        self.action_space = gymnasium.spaces.Discrete(self._choices)
        self._mask: np.ndarray | None = None

        def look(obs: jax.Array) -> Any:
            return options.view(obs, obs.argmax() if self._numbered else jnp.int32(-1))

        def begin(obs: jax.Array, choice: jax.Array, seed: jax.Array) -> executor.Run:
            return executor.begin(options, look(obs), choice, jax.random.key(seed))

        def advance(run: executor.Run, obs: jax.Array, facts: jax.Array, seed: jax.Array) -> Any:
            outcome, view = executor.extend(run.outcome, facts[0], facts[1], gamma), look(obs)
            run = executor.advance(options, run, outcome, facts[2] > 0, view, jax.random.key(seed))
            return run, choice_mask(options, view)

        self._begin, self._advance = jax.jit(begin), jax.jit(advance)
        self._available = jax.jit(lambda obs: choice_mask(options, look(obs)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        if seed is not None or self._mask is None:
            self._chance = np.random.default_rng(seed)
        self._obs = host.observed(self.observation_space, obs)
        self._mask = np.asarray(self._available(self._obs))
        return obs, info | {"mask": self.action_masks()}

    def step(self, action: Any) -> Step:
        choice = _checked(action, self._choices, self._mask)
        run = self._begin(self._obs, choice, self._seed())
        while True:
            obs, *facts, info = self.env.step(self._first_action + int(run.action))
            self._obs = host.observed(self.observation_space, obs)
            run, mask = self._advance(run, self._obs, np.array(facts, np.float32), self._seed())
            if run.done:
                break
        self._mask, outcome = np.asarray(mask), Outcome(*(x.item() for x in run.outcome))
        info = info | outcome.info() | {"mask": self.action_masks()}
        return obs, float(outcome.raw_reward), bool(outcome.terminated), bool(facts[2]), info

    def action_masks(self) -> np.ndarray:
        """Which actions can be chosen now, [actions]."""
        return np.array(self._mask)

    def _seed(self) -> int:
        return int(self._chance.integers(2**31))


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


def _make(
    world: str,
    options: Any = None,
    gamma: float = 0.99,
    render_mode: str | None = None,
    **settings: Any,
) -> JaxEnv:
    return from_gymnax(*envs_jax.make(world, **settings), options, gamma, render_mode)


def _checked(action: Any, choices: int, mask: np.ndarray | None) -> int:
    if mask is None:
        raise gymnasium.error.ResetNeeded("call reset before step")
    if not 0 <= (choice := int(action)) < choices:
        raise ValueError(f"the action is {action}, but actions run from 0 to {choices - 1}")
    return choice


for _world in registry.WORLDS:
    _maker: Any = partial(_make, _world)
    _maker.metadata = JaxEnv.metadata  # which `gymnasium.make` reads for the render modes
    gymnasium.register(f"jaxskills/{_world}-v0", _maker)
