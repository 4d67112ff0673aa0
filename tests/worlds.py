"""Small worlds and option sets that several test files use."""

import jax
import numpy as np

import envs_jax
from jaxskills.fracos import Hierarchy
from jaxskills.fracos.fractures import Embedding
from jaxskills.fracos.initiation import Nearest

UP, DOWN, LEFT, RIGHT = range(4)
KEY = jax.random.key(0)

CORRIDOR = """
#######
#S...G#
#######
"""

ROOM = """
#######
#S..#.#
#.#...#
#...#G#
#######
"""

ROOM_ENV, ROOM_PARAMS = envs_jax.from_text(ROOM)


def random_hierarchy(seed, depth=3, per_level=2, chain_length=2):
    """Options for ROOM whose fractures are its own observations, with random chains."""
    rng = np.random.default_rng(seed)
    obs = room_observations()
    levels = []
    for level in range(depth):
        choices = 4 + level * per_level
        weights = np.where(np.arange(choices) < 4, 1.0, 4.0)
        chains = rng.choice(choices, (30, chain_length), p=weights / weights.sum())
        chains[0] = rng.integers(4, size=chain_length)
        levels.append(Nearest.fit(rng.choice(obs, 30), chains, rng.integers(per_level, size=30)))
    ones = np.ones((depth, per_level), np.int32)
    embedding = Embedding(np.zeros(51, np.float32), np.ones(51, np.float32))
    initiation = jax.tree.map(lambda *x: np.stack(x), *levels)
    return jax.device_put(
        Hierarchy(4, embedding, initiation, ones, ones, ones, chain_length, obs_shape=(51,))
    )


@jax.jit
def _observations():
    env, params = ROOM_ENV, ROOM_PARAMS
    return jax.vmap(lambda i: env.get_obs(env.state_at(i, params), params))(np.arange(15))


def room_observations():
    return np.asarray(_observations())
