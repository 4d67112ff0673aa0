"""Whether a world can be a table: finite, deterministic, and numbered as it says."""

import re
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxskills.hardware import select
from jaxskills.options import observations

WALKERS, STEPS = 32, 1000
_MEMBERS = ("num_states", "state_index", "state_at")
_FAULTS = (
    "reaches a state whose number is not from 0 to num_states - 1",
    "reaches a state that `occupiable` rules out",
    "gives a state another observation than `state_at` its number does",
    "steps from a state otherwise than from `state_at` its number",
)


def check_world(env: Any, params: Any) -> None:
    """Raise a `ValueError` that says why, unless a table would behave as the world does.

    Randomness is found for certain, by tracing. The numbering is tested on random walks, so a
    fault in a state that they never reach goes unseen.
    """
    check_declared(env, params)
    faults, numbers = jax.device_get(_walk(env, params))
    if faults.any():
        step, walker, fault = np.argwhere(faults)[0]
        raise ValueError(
            f"{env.name} {_FAULTS[fault]} (number {numbers[step, walker]}), so its numbers do not "
            "capture its state; fix them, or use the Executor"
        )


def check_declared(env: Any, params: Any) -> None:
    """The part of `check_world` that needs no values, and so also works under `jit`."""
    key = jax.random.key(0)
    state = jax.eval_shape(env.reset_env, key, params)[1]
    for name, args in (("reset_env", [key]), ("step_env", [key, state, 0])):
        program = jax.make_jaxpr(getattr(env, name))(*args, params)
        if re.search(r"\b(random_bits|random_gamma|threefry2x32)\b", str(program)):
            raise ValueError(
                f"{env.name} draws random numbers in {name}, and a table would freeze one sample "
                "of them; use the Executor"
            )
    missing = [name for name in _MEMBERS if not hasattr(env, name)]
    missing += [] if getattr(env, "deterministic", False) else ["deterministic = True"]
    if missing:
        raise ValueError(
            f"{env.name} does not declare itself numbered and deterministic, so it has no table: "
            f"it lacks {', '.join(missing)}; add them, or use the Executor"
        )


def occupiable(env: Any, params: Any) -> jax.Array:
    """[states], false for numbers that the world says no episode can reach."""
    if hasattr(env, "occupiable"):
        return env.occupiable(params)
    return jnp.ones(env.num_states(params), bool)


def _walk(env: Any, params: Any) -> tuple[jax.Array, jax.Array]:
    """Each fault, [steps, walkers, faults], and the number of the state that shows it."""
    key = jax.random.key(0)  # unused by a deterministic world
    start, allowed = env.reset_env(key, params), occupiable(env, params)

    def step(now: tuple[Any, Any], action: jax.Array) -> tuple[Any, Any]:
        number = env.state_index(now[1], params)
        twin = env.state_at(number, params)
        real, imagined = (env.step_env(key, x, action, params) for x in (now[1], twin))
        facts = [(env.state_index(x[1], params), x[2], x[3]) for x in (real, imagined)]
        observed = now[0], env.observe(key, twin, None, params)
        seen, expected = (observations.encode(x, env, params) for x in observed)
        numbers = jnp.array([number, facts[0][0]])
        faults = [
            ((numbers < 0) | (numbers >= len(allowed))).any(),
            ~allowed[number],
            ~jnp.allclose(seen, expected),
            ~jnp.array([jnp.allclose(*pair) for pair in zip(*facts, strict=True)]).all(),
        ]
        ended = real[3] | env.is_truncated(real[1], params)
        return select(ended, start, real[:2]), (jnp.array(faults), number)

    actions = np.random.default_rng(0).integers(env.num_actions, size=(STEPS, WALKERS))
    # Every walker at the start, in the types that stepping gives.
    shapes = jax.eval_shape(jax.vmap(step, (None, 0)), start, actions[0])[0]
    first = jax.tree.map(lambda x, y: jnp.full(y.shape, x, y.dtype), start, shapes)
    return jax.jit(partial(lax.scan, jax.vmap(step)))(first, actions)[1]
