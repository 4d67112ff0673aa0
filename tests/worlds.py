"""Small worlds and option sets that several test files use."""

import jax
import numpy as np
from scipy.sparse import csgraph, csr_array

import envs_jax
from jaxskills.fracos import Hierarchy
from jaxskills.fracos.fractures import Embedding
from jaxskills.fracos.initiation import Nearest
from jaxskills.options import Primitives, tabulate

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


@jax.jit(static_argnums=0)
def _play(env, params, actions):
    def step(state, action):
        _, state, reward, terminated, truncated, info = env.step(KEY, state, action, params)
        return state, (info["final_observation"], reward, terminated, truncated)

    first, state = env.reset(KEY, params)
    return first, *jax.lax.scan(step, state, actions)[1]


def play(env, params, actions):
    """The first observation, then each step's last observation, reward and flags."""
    return jax.device_get(_play(env, params, np.array(actions)))


def check_trace(env, params, case):
    """Replay an episode recorded from the Dec-Options program."""
    first, obs, rewards, *flags = play(env, params, case["actions"])
    *seen, terminated, truncated = (
        "".join(f"{x:.0f}" for x in row) for row in (first, *obs, *flags)
    )
    assert seen == case["obs"]
    assert (terminated, truncated) == (case["terminated"], case["truncated"])
    assert rewards.tolist() == case["rewards"]
    assert ["".join(".#"[x] for x in row) for row in params.walls.tolist()] == case["map"]
    assert params.max_steps_in_episode == case["max_steps"]


def check_numbering(env, params):
    numbers = np.arange(env.num_states(params))
    states = jax.vmap(env.state_at, (0, None))(numbers, params)
    np.testing.assert_array_equal(jax.vmap(env.state_index, (0, None))(states, params), numbers)
    np.testing.assert_array_equal(env.occupiable(params), ~params.walls[tuple(states.position.T)])
    assert env.observation_space(params).contains(env.reset(KEY, params)[0])


def fewest_steps(env, params):
    table = jax.device_get(tabulate(env, params, Primitives(env.num_actions)))
    states, actions = table.next_state.shape
    edges = np.repeat(np.arange(states), actions), table.next_state.ravel()
    graph = csr_array((np.ones(states * actions), edges), (states, states))
    distance = csgraph.dijkstra(graph, indices=table.start, unweighted=True)
    return distance[table.outcome.terminated.any(axis=1)].min() + 1
