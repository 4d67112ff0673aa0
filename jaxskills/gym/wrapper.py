"""Options added to a world that Python steps."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from envs_jax import host
from jaxskills.gym.steps import Step, checked
from jaxskills.hardware import Bundle
from jaxskills.options import (
    OptionSet,
    Outcome,
    executor,
)
from jaxskills.options.contract import check_sizes, check_states, choice_mask

_REMEMBERED = 2**14  # answers of an option set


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
        answer = self._oracle.ask(checked(action, self._choices, self._mask), self._obs)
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
