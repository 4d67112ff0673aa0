"""The host bridge: a Gymnasium environment that compiled JAX programs can step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jax.custom_batching import custom_vmap
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

MAX_STEPS = 100_000  # of an episode, where the environment sets no limit


@struct.dataclass
class HostState(environment.EnvState):
    """A ticket for one step of a copy of the environment. The real state is on the host."""

    copy: jax.Array  # []
    serial: jax.Array  # [] how often that copy has been stepped or reset
    truncated: jax.Array  # []
    next_obs: jax.Array  # where an episode has just ended, the first of the next


def observed(space: gymnasium.Space[Any], obs: Any) -> np.ndarray:
    """An observation as options see it: a `Box`'s array, or else `gymnasium.spaces.flatten`'s."""
    if isinstance(space, gymnasium.spaces.Box) and space.shape:
        return np.asarray(obs, np.float32)
    return np.asarray(gymnasium.spaces.flatten(space, obs), np.float32)


def observed_shape(space: gymnasium.Space[Any]) -> tuple[int, ...]:
    if not space.is_np_flattenable:
        raise ValueError(f"observations in {space} are not numbers; wrap them to leave that out")
    is_array = isinstance(space, gymnasium.spaces.Box) and space.shape
    return tuple(space.shape or ()) if is_array else (gymnasium.spaces.flatdim(space),)


def discrete_actions(space: gymnasium.Space[Any], name: str) -> tuple[int, int]:
    """How many actions there are, and the first, which options call 0."""
    if not isinstance(space, gymnasium.spaces.Discrete):
        kind = "continuous" if isinstance(space, gymnasium.spaces.Box) else "not one Discrete"
        raise ValueError(f"options need discrete actions, and {name}'s are {kind}: {space}")
    return int(space.n), int(space.start)


class HostEnv(environment.Environment[HostState, Any]):
    """See `from_gymnasium`."""

    def __init__(self, make: Callable[[], gymnasium.Env[Any, Any]], max_steps: int | None) -> None:
        self._make, self._copies, self._serials = make, [make()], [0]
        self._batches: dict[tuple[int, ...], range] = {(): range(1)}  # the copies, by batch shape
        world = self._copies[0]
        self._name = world.spec.id if world.spec else type(world.unwrapped).__name__
        self._actions, self._first_action = discrete_actions(world.action_space, self._name)
        self._space = world.observation_space
        self._numbered = isinstance(self._space, gymnasium.spaces.Discrete)
        self._max_steps = max_steps or (world.spec and world.spec.max_episode_steps) or MAX_STEPS
        self._obs = jax.ShapeDtypeStruct(observed_shape(self._space), np.float32)
        if self._numbered:  # as in gymnax, so that tabular learners can use the number
            self._obs = jax.ShapeDtypeStruct((), np.int32)

    @property
    def name(self) -> str:
        return self._name

    @property
    def num_actions(self) -> int:
        return self._actions

    @property
    def default_params(self) -> Any:
        return environment.EnvParams(self._max_steps)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self._actions)

    def observation_space(self, params: Any = None) -> Any:
        if self._numbered:
            return spaces.Discrete(gymnasium.spaces.flatdim(self._space))
        box: Any = gymnasium.spaces.flatten_space(self._space)
        low, high = (np.float32(x).reshape(self._obs.shape) for x in (box.low, box.high))
        return spaces.Box(low, high, self._obs.shape, jnp.float32)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, HostState]:
        obs, numbers = _call(
            self._reset, (self._obs, _ints(2)), jax.random.bits(key, (), jnp.uint32)
        )
        return obs, HostState(jnp.int32(0), numbers[0], numbers[1], jnp.bool_(False), obs)

    def step_env(
        self, key: jax.Array, state: HostState, action: Any, params: Any
    ) -> tuple[Any, ...]:
        last = state.time + 1 >= params.max_steps_in_episode
        # Each array that crosses to the host costs more than a simple environment's step.
        order = jnp.array([state.copy, state.serial, action, last], jnp.int32)
        pair = jax.ShapeDtypeStruct((2, *self._obs.shape), self._obs.dtype)
        obs, facts = _call(self._step, (pair, jax.ShapeDtypeStruct((3,), np.float32)), order)
        state = HostState(state.time + 1, state.copy, state.serial + 1, facts[2] > 0, obs[1])
        return obs[0], state, facts[0], facts[1] > 0, {}

    def is_truncated(self, state: HostState, params: Any) -> jax.Array:
        return state.truncated

    def next_episode(self, state: HostState) -> tuple[jax.Array, HostState]:
        """Use this in place of a reset: the host has already begun the next episode."""
        return state.next_obs, state.replace(time=jnp.int32(0), truncated=jnp.bool_(False))

    @partial(jax.jit, static_argnames="self")
    def step(
        self, key: jax.Array, state: HostState, action: Any, params: Any = None
    ) -> tuple[Any, ...]:
        obs, state, reward, terminated, _ = self.step_env(
            key, state, action, params or self.default_params
        )
        info = {"terminated": terminated, "truncated": state.truncated, "final_observation": obs}
        going_on = jax.tree.map(
            partial(jnp.where, terminated | state.truncated), self.next_episode(state), (obs, state)
        )
        return *going_on, reward, terminated, state.truncated, info

    def close(self) -> None:
        for world in self._copies:
            world.close()

    def _observe(self, obs: Any) -> Any:
        return obs - self._space.start if self._numbered else observed(self._space, obs)  # type: ignore[attr-defined]

    def _reset(self, seeds: Any) -> tuple[np.ndarray, np.ndarray]:
        if seeds.shape not in self._batches:
            self._batches[seeds.shape] = range(len(self._copies), len(self._copies) + seeds.size)
            self._copies += [self._make() for _ in range(seeds.size)]
            self._serials += [0] * seeds.size
        obs, numbers = [], []
        for copy, seed in zip(self._batches[seeds.shape], np.ravel(seeds).tolist(), strict=True):
            self._serials[copy] += 1
            obs.append(self._observe(self._copies[copy].reset(seed=seed)[0]))
            numbers.append((copy, self._serials[copy]))
        return _shaped(obs, self._obs.dtype, seeds.shape), _shaped(numbers, np.int32, seeds.shape)

    def _step(self, orders: Any) -> tuple[np.ndarray, np.ndarray]:
        pairs, facts = [], []
        for copy, serial, action, last in np.asarray(orders).reshape(-1, 4).tolist():
            if serial != self._serials[copy]:
                raise ValueError(
                    f"{self._name} lives on the host, so it can step only from its latest state; "
                    "give runs that overlap a bridge each"
                )
            self._serials[copy] += 1
            world = self._copies[copy]
            obs, reward, terminated, truncated, _ = world.step(self._first_action + action)
            obs = np.array(self._observe(obs))  # a reset may write over the same buffer
            ended = terminated or truncated or last
            pairs.append((obs, self._observe(world.reset()[0]) if ended else obs))
            facts.append((reward, terminated, truncated or last))
        batch = orders.shape[:-1]
        return _shaped(pairs, self._obs.dtype, batch), _shaped(facts, np.float32, batch)


def from_gymnasium(
    world: str | Callable[[], gymnasium.Env[Any, Any]],
    max_steps: int | None = None,
    **settings: Any,
) -> tuple[HostEnv, Any]:
    """A gymnax environment and its params, which run copies of a Gymnasium environment.

    A reset takes over the copies of the last reset that had the same batch shape, and a state can
    be stepped only once.

    Args:
        world: An id, which `gymnasium.make` is given with `settings`, or a function that makes one.
        max_steps: An episode's time limit, beside any of the environment's own.
    """
    if isinstance(world, gymnasium.Env):
        raise ValueError(
            "each actor needs its own copy, so give an id or a function that makes one"
        )
    make = partial(gymnasium.make, world) if isinstance(world, str) else world
    env = HostEnv(partial(make, **settings), max_steps)
    return env, env.default_params


def _call(function: Callable[[Any], Any], results: Any, argument: jax.Array) -> Any:
    """`function` on the host. Under `vmap` it is called once, with the whole batch."""

    def in_place(context: Any, outputs: Any, argument: Any) -> None:
        for output, result in zip(outputs, function(np.asarray(argument)), strict=True):
            np.asarray(output)[...] = result

    @custom_vmap
    def call(argument: jax.Array) -> Any:
        if jax.default_backend() == "cpu":  # whose buffers NumPy can use, at a tenth of the cost
            return buffer_callback(in_place, results, has_side_effect=True)(argument)
        return io_callback(function, results, argument)

    @call.def_vmap
    def batched(size: int, _: Any, argument: jax.Array) -> tuple[Any, Any]:
        wider = tuple(jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in results)
        return _call(function, wider, argument), (True,) * len(results)

    return call(argument)


def _ints(count: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((count,), np.int32)


def _shaped(rows: list[Any], dtype: Any, batch: tuple[int, ...]) -> np.ndarray:
    array = np.array(rows, dtype)
    return array.reshape((*batch, *array.shape[1:]))
