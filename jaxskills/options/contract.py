"""What an option set must answer, and what it may ask of a world."""

from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

View = Any  # a pytree of the set's own making
Cursor = Any  # likewise


class Move(NamedTuple):
    """What a running option does in the state that it has reached."""

    action: jax.Array  # [] the next primitive action
    cursor: Cursor  # the option's progress once that action is taken
    stop: ArrayLike  # [] whether the option ends here instead
    cut_short: ArrayLike = False  # [] whether it gave up part of what it set out to do


class OptionSet(struct.PyTreeNode):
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

    def view(self, obs: Any, index: jax.Array) -> View:
        """All that the set needs to know of a state, computed once for all options.

        Costly work belongs here. `index` is the state's number, or -1 in a world without any.
        """
        return obs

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
    """What a gymnax environment adds to opt in to tables. Numbers ignore the state's clock."""

    deterministic: bool  # neither `reset_env` nor `step_env` uses its key

    def num_states(self, params: Any) -> int: ...

    def state_index(self, state: Any, params: Any) -> jax.Array: ...

    def state_at(self, index: jax.Array, params: Any) -> Any: ...

    def occupiable(self, params: Any) -> jax.Array:
        """[states], false for numbers that no episode can reach. They are not tabulated."""
        ...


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
    if options.num_actions != env.num_actions:
        raise ValueError(
            f"the options are for {options.num_actions} actions, but {env.name} has "
            f"{env.num_actions}"
        )
    if options.obs_shape is not None:
        shape = jax.eval_shape(lambda: env.reset_env(jax.random.key(0), params))[0].shape
        if options.obs_shape != shape:
            raise ValueError(
                f"the options are for observations of shape {options.obs_shape}, but "
                f"{env.name}'s have shape {shape}"
            )
