"""Steps a second on one core: MiniGrid's FourRooms with a 5x5 view, against xminigrid.

    python benchmarks/minigrid_steps.py

Ours resets by itself and builds the one-hot observation. xminigrid does neither.
"""

from collections.abc import Callable
from typing import Any

import jax
import xminigrid
from measure import best_rates, use_one_core

import envs_jax


def stepper(reset: Callable, step: Callable, batch: int) -> Callable[[], int]:
    key, steps = jax.random.key(0), 200_000 // max(batch, 8)
    actions = jax.random.randint(key, (steps, batch), 0, 3)
    start = jax.vmap(reset)(jax.random.split(key, batch))
    # Every observation is kept, so that none can be optimised away.
    run = jax.jit(lambda start, actions: jax.lax.scan(jax.vmap(step), start, actions))

    def count() -> int:
        jax.block_until_ready(run(start, actions))
        return actions.size

    return count


def main() -> None:
    use_one_core()
    env, params = envs_jax.make("MiniGridFourRooms", task=3)
    peer, peer_params = xminigrid.make("MiniGrid-FourRooms", view_size=5)

    def our_step(state: Any, action: jax.Array) -> tuple[Any, jax.Array]:
        obs, state, *_ = env.step(jax.random.key(0), state, action, params)
        return state, obs.astype("uint8")

    def peer_step(timestep: Any, action: jax.Array) -> tuple[Any, jax.Array]:
        timestep = peer.step(peer_params, timestep, action)
        return timestep, timestep.observation

    print("at once  jaxskills  xminigrid  ratio")
    for batch in (1, 16, 1024):
        ours, theirs = best_rates(
            stepper(lambda key: env.reset(key, params)[1], our_step, batch),
            stepper(lambda key: peer.reset(peer_params, key), peer_step, batch),
            repeats=3,
        )
        print(f"{batch:7} {ours / 1e6:9.2f}M {theirs / 1e6:9.2f}M {ours / theirs:6.1f}")


if __name__ == "__main__":
    main()
