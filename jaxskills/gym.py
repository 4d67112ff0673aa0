"""Worlds, with or without options, as Gymnasium environments.

Importing this module registers ours, as `jaxskills/FourRooms-v0` and so on.
"""

import os
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import envs_jax
from envs_jax import host, registry
from jaxskills.hardware import Bundle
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
_REMEMBERED = 2**14  # answers of an option set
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


@dataclass(eq=False)
class _Answer:
    """What the executor says at one step of a choice."""

    run: Bundle
    mask: np.ndarray
    action: int
    done: bool
    cut_short: bool


class _Oracle:
    """The executor's rule, for a world that Python steps: one compiled call a question.

    Where the same questions recur and have the same answers, those are remembered.
    """

    def __init__(self, options: OptionSet, space: gymnasium.Space[Any]) -> None:
        numbered, shape = isinstance(space, gymnasium.spaces.Discrete), host.observed_shape(space)

        def look(obs: jax.Array) -> Any:
            return options.view(obs, obs.argmax() if numbered else jnp.int32(-1))

        @jax.jit
        def reply(before: Any, obs: jax.Array, ended: jax.Array, seed: jax.Array) -> Any:
            view, key = look(obs), jax.random.key(seed)
            if isinstance(before, Bundle):
                run = before.open()
                outcome = run.outcome._replace(length=run.outcome.length + 1)
                run = executor.advance(options, run, outcome, ended, view, key)
            else:
                run = executor.begin(options, view, before, key)
            facts = run.action, run.done, run.outcome.cut_short, choice_mask(options, view)
            return Bundle.of(run), ravel_pytree(facts)[0]

        def answer(before: _Answer | int, seen: Any, ended: bool, seed: int) -> _Answer:
            obs = np.zeros(shape, np.float32) if seen is None else host.observed(space, seen)
            run, facts = reply(getattr(before, "run", before), obs, ended, seed)
            action, done, cut_short = (facts := np.asarray(facts))[:3].tolist()
            return _Answer(run, facts[3:] > 0, action, bool(done), bool(cut_short))

        blind = not jax.tree.leaves(jax.eval_shape(look, np.zeros(shape, np.float32)))
        recur = options.deterministic and (blind or numbered)
        self._answer = lru_cache(_REMEMBERED)(answer) if recur else answer
        self._blind, self._numbered, self._random = blind, numbered, not options.deterministic
        self.chance = np.random.default_rng()

    def ask(self, before: _Answer | int, obs: Any, ended: bool = False) -> _Answer:
        """Begin the choice `before` in `obs`, or go on from an answer whose action led there."""
        seen = None if self._blind else int(obs) if self._numbered else obs
        return self._answer(before, seen, ended, int(self._random and self.chance.integers(2**31)))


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
        numbered = isinstance(env.observation_space, gymnasium.spaces.Discrete)
        states = gymnasium.spaces.flatdim(env.observation_space) if numbered else None
        check_states(options, name, states)
        self._choices, self._gamma = actions + options.num_options, gamma
        self.action_space = gymnasium.spaces.Discrete(self._choices)
        self._oracle = _Oracle(options, env.observation_space)
        self._mask: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._obs, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._oracle.chance = np.random.default_rng(seed)
        self._mask = self._oracle.ask(0, self._obs).mask
        return self._obs, info | {"mask": self.action_masks()}

    def step(self, action: Any) -> Step:
        answer = self._oracle.ask(_checked(action, self._choices, self._mask), self._obs)
        total, discounted, discount, length = 0.0, 0.0, 1.0, 0
        while not answer.done:
            obs, paid, terminated, truncated, info = self.env.step(
                self._first_action + answer.action
            )
            total, discounted = total + float(paid), discounted + discount * float(paid)
            discount, length = discount * self._gamma, length + 1
            answer = self._oracle.ask(answer, obs, bool(terminated or truncated))
        self._obs, self._mask = obs, answer.mask
        facts: Any = discounted, total, discount, length, terminated, answer.cut_short
        info = info | Outcome(*facts).info() | {"mask": self.action_masks()}
        return obs, total, bool(terminated), bool(truncated), info

    def action_masks(self) -> np.ndarray:
        """Which actions can be chosen now, [actions]."""
        return np.array(self._mask)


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
