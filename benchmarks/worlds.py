"""Each world's steps against the FourRooms of gymnax, xminigrid and navix.

Every side runs one compiled scan over a mapped step. Keys and actions are drawn beforehand, the
params are constants, and each step writes its observation, reward and flag over the last.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
from measure import TWICE, Comparison, Run, short, side_by_side

import envs_jax
from jaxskills.options import Primitives, tabulate

BATCHES = 1, 16, 1024, 10_007
WORLDS = {"MetaGrid": {}, "ComboGrid": {}, "MiniGridFourRooms": {"task": 3}}
# From a key, a state. From a key, a state and an action, a state and what it shows. The actions.
World = tuple[Callable[..., Any], Callable[..., Any], int]


def stepper(world: World, batch: int, steps: int) -> Run:
    reset, step, actions = world
    key, shape = jax.random.key(0), (max(steps // batch, 4), batch)
    inputs = jax.random.split(key, shape), jax.random.randint(key, shape, 0, actions)
    if batch == 1:  # a mapped branch takes both ways, which a lone world need not
        inputs = jax.tree.map(lambda x: x[:, 0], inputs)
    else:
        reset, step = jax.vmap(reset), jax.vmap(step)
    first = jax.tree.map(lambda x: x[0], inputs)
    start = jax.jit(reset)(first[0])
    shown = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, first[0], start, first[1])[1])

    @jax.jit
    def run(carry: Any, inputs: Any) -> Any:
        return jax.lax.scan(lambda c, x: (step(x[0], c[0], x[1]), None), carry, inputs)[0]

    return lambda: jax.block_until_ready(run((start, shown), inputs)) and inputs[1].size


def from_gymnax(env: Any, params: Any, observed: bool = True) -> World:
    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any]:
        obs, state, reward, terminated, truncated, _ = env.step(key, state, action, params)
        return state, (obs if observed else (), reward, terminated | truncated)

    return lambda key: env.reset(key, params)[1], step, env.num_actions


def from_table(env: Any, params: Any) -> World:
    table = tabulate(env, params, Primitives(env.num_actions))

    def step(key: jax.Array, slot: Any, action: jax.Array) -> tuple[Any, Any]:
        slot, last = table.tick(key, slot, action)
        return slot, (table.situation(slot).obs, last.outcome.reward, last.ended)

    return table.reset, step, env.num_actions


def xminigrid_world() -> World:
    """It is not asked to reset, which would draw a new map at every mapped step."""
    import xminigrid

    env, params = xminigrid.make("MiniGrid-FourRooms", view_size=5)
    return partial(env.reset, params), lambda _, x, action: (env.step(params, x, action), ()), 3


def navix_world() -> World:
    """Likewise, and with only the three actions that the task needs."""
    import navix

    navix.observations.set_radius(2)
    env = navix.make(
        "Navix-FourRooms-v0",
        observation_fn=navix.observations.symbolic_first_person,
        action_set=(navix.actions.rotate_ccw, navix.actions.rotate_cw, navix.actions.forward),
    )
    return env.reset, lambda _, timestep, action: (env._step(timestep, action), ()), 3


# Each with the steps that take it some milliseconds.
PEERS = {
    "gymnax": (lambda: from_gymnax(*gymnax.make("FourRooms-misc")), 100_000),
    "xminigrid": (xminigrid_world, 20_000),
    "navix": (navix_world, 5000),
}


def main() -> None:
    table = Comparison("Steps a second", dict.fromkeys(PEERS, TWICE), "In a table", "State only")
    peers = {name: (PEERS[name][0](), PEERS[name][1]) for name in table.targets}
    ours = {}
    for name, settings in WORLDS.items():
        world = envs_jax.make(name, **settings)
        ways = from_gymnax(*world), from_table(*world), from_gymnax(*world, observed=False)
        ours |= {(name, number): (way, 100_000) for number, way in enumerate(ways)}
    for batch in BATCHES:
        runs = {name: stepper(x, batch, steps) for name, (x, steps) in (peers | ours).items()}
        rates = side_by_side(runs, repeats=3, in_a_row=2)
        for name in WORLDS:
            others = [rates[name, number] for number in (1, 2)]
            others = [f"{short(x)} ({x / rates['gymnax']:.1f})" for x in others]
            table.add(f"{name}, {batch:,} at once", rates[name, 0], rates, *others)
