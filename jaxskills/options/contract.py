"""What an option set must answer, and what it may ask of a world."""

from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxskills.options import observations
from jaxskills.pytrees import Extensible

View = Any  # a pytree of the set's own making
Cursor = Any  # likewise


class Move(NamedTuple):
    """What a running option does in the state that it has reached."""

    action: jax.Array  # [] the next primitive action
    cursor: Cursor  # the option's progress once that action is taken
    stop: ArrayLike  # [] whether the option ends here instead
    cut_short: ArrayLike = False  # [] whether it gave up part of what it set out to do


class OptionSet(Extensible):
    """Options as one frozen pytree of static shape. Every method handles a single state.

    A learner's choices are the primitive actions, then the options: option `k` is choice
    `num_actions + k`. An option that is never available serves as padding.
    """

    num_actions: int = struct.field(pytree_node=False)
    # None for a set that does not read the observation.
    obs_shape: tuple[int, ...] | None = struct.field(pytree_node=False, default=None, kw_only=True)

    # False for a set whose `act` uses its key. Such a set cannot be tabulated.
    deterministic: ClassVar[bool] = True

    @property
    def num_options(self) -> int:
        raise NotImplementedError

    @property
    def max_length(self) -> int:
        """The executor ends any option after this many primitive steps."""
        raise NotImplementedError

    @property
    def levels(self) -> jax.Array:
        """Each option's height in a hierarchy, from 1, [options]. Padding has 0."""
        return jnp.ones(self.num_options, jnp.int32)

    @property
    def markov(self) -> jax.Array:
        """Which options act on the state alone, and go on wherever they could start, [options]."""
        return jnp.zeros(self.num_options, bool)

    @property
    def num_states(self) -> int | None:
        """For a set that reads the state's number, how many states its world has."""
        return None

    def describe(self) -> list[dict[str, Any]]:
        """For `inspect`, any of each option's `length`, `score`, `calls` and `note`."""
        return [{}] * self.num_options

    def view(self, obs: Any, index: jax.Array) -> View:
        """All that the set needs to know of a state, computed once for all options.

        Costly work belongs here. `index` is the state's number, or -1 in a world without any.
        """
        return obs

    def views(self, obs: Any, cursor: Cursor, running: jax.Array, choosing: jax.Array) -> View:
        """`view` for a batch of slots, each `running` an option, `choosing` or idle.

        A set may leave out what no slot will read.
        """
        return jax.vmap(self.view, (0, None))(obs, jnp.int32(-1))

    def available(self, view: View) -> jax.Array:
        """Which options can start, [options]."""
        return jnp.ones(self.num_options, bool)

    def begin(self, option: jax.Array) -> Cursor:
        """The cursor of an option that has not moved yet: by default, (option, steps taken)."""
        return option, jnp.int32(0)

    def act(self, view: View, cursor: Cursor, key: jax.Array) -> Move:
        """The option's next move. `stop` is ignored where it starts, so it always takes a step."""
        raise NotImplementedError


class NumberedWorld(Protocol):
    """What a gymnax environment adds to opt in to tables. Numbers ignore the state's clock.

    It may add `occupiable(params)`, [states], false for numbers that no episode can reach.
    """

    deterministic: bool  # neither `reset_env` nor `step_env` draws a random number

    def num_states(self, params: Any) -> int: ...

    def state_index(self, state: Any, params: Any) -> jax.Array: ...

    def state_at(self, index: jax.Array, params: Any) -> Any: ...


def choice_mask(options: OptionSet, view: View) -> jax.Array:
    """Which choices can be made, [choices]. Primitive actions always can."""
    return jnp.concatenate([jnp.ones(options.num_actions, bool), options.available(view)])


def choice_levels(options: OptionSet) -> jax.Array:
    """The level of each choice, [choices], with 0 for primitive actions."""
    return jnp.concatenate([jnp.zeros(options.num_actions, jnp.int32), options.levels])


def check_fits(options: OptionSet, env: Any, params: Any) -> None:
    """Refuse options that were made for other actions or observations than the world's."""
    if not hasattr(env.action_space(params), "n"):
        raise ValueError(f"options need discrete actions, and {env.name}'s are continuous")
    obs = jax.eval_shape(
        lambda: observations.encode(env.reset_env(jax.random.key(0), params)[0], env, params)
    )
    check_sizes(options, env.name, env.num_actions, obs.shape)
    check_states(options, env.name, count_states(env, params))


def check_states(options: OptionSet, name: str, states: int | None) -> None:
    if options.num_states not in (None, states):
        raise ValueError(
            f"the options are for a world of {options.num_states} numbered states, but "
            f"{name} has {states or 'none'}"
        )


def check_sizes(options: OptionSet, name: str, actions: int, obs_shape: tuple[int, ...]) -> None:
    if options.num_actions != actions:
        raise ValueError(
            f"the options are for {options.num_actions} actions, but {name} has {actions}"
        )
    if options.obs_shape not in (None, obs_shape):
        raise ValueError(
            f"the options are for observations of shape {options.obs_shape}, but "
            f"{name}'s have shape {obs_shape}"
        )


def count_states(env: Any, params: Any) -> int | None:
    """The states that a world numbers or, failing that, its observations if they are numbers."""
    return env.num_states(params) if hasattr(env, "state_at") else observations.count(env, params)
