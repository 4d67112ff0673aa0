import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import fisher_exact

import envs_jax
from jaxskills import options
from jaxskills.dec_options import SubPolicies, from_arrays, guards
from jaxskills.dec_options.evidence import Evidence

LEFT, FORWARD = 0, 2


def evidence(obs, actions):
    """Each step is a task of its own, so that none counts as a repeat."""
    actions = np.array(actions)[:, None]
    return Evidence(np.float32(obs)[:, None], actions, np.arange(len(actions)))


@pytest.mark.parametrize(("walks", "bound"), [(12, np.inf), (13, 0)])
def test_a_precondition_needs_one_chance_in_a_hundred(walks, bound):
    # Both walls meet the two turns with chance 1 / C(14, 2) = 1 / 91, or 1 / C(15, 2) = 1 / 105.
    guard = guards.fit(evidence([[0]] * walks + [[1]] * 2, [0] * walks + [1] * 2), 3, True, True)
    assert guard.high[:, 0].tolist() == [bound, np.inf, np.inf]
    assert guard.low[:, 0].tolist() == [-np.inf, 1 if bound == 0 else -np.inf, -np.inf]
    assert guard.allows(np.float32([1])).tolist() == [bound > 0, True, True]


def test_repeating_an_episode_adds_no_evidence():
    once = evidence([[0]] * 5 + [[1]], [0] * 5 + [1])
    again = Evidence(*(np.concatenate([x] * 50) for x in once))
    assert np.isinf(guards.fit(again, 2, True, True).high).all()


@settings(max_examples=25)
@given(st.integers(0, 2**31))
def test_bounds_are_fishers_and_never_stop_the_sources(seed):
    rng = np.random.default_rng(seed)
    obs = rng.integers(-3, 3, (40, 4)).astype(np.float32)
    actions = np.digitize(obs[:, 0] + rng.normal(0, 1, 40), [-1, 1])
    guard = guards.fit(evidence(obs, actions), 3, True, True)
    assert jax.vmap(guard.allows)(obs)[np.arange(40), actions].all()
    for action, column in np.ndindex(3, 4):
        taken = actions == action
        top = obs[taken, column].max()
        above = (obs[:, column] > top).sum()
        counts = [[0, above], [taken.sum(), 40 - above - taken.sum()]]
        significant = fisher_exact(counts, alternative="less").pvalue <= 0.01
        assert guard.high[action, column] == (top if significant else np.inf)


def test_the_checksum_follows_only_what_the_sources_never_varied():
    guard = guards.fit(evidence([[0, 0, 0], [1, 0, 0]], [0, 0]), 1, True, True)
    seen = [[0, 0, 0], [7, -0.0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [0, 1e-9, 0]]
    first, second, *others = (int(guard.checksum(x)) for x in np.float32(seen))
    assert first == second and len({first, *others}) == 5


@pytest.mark.parametrize(
    ("preconditions", "surprise", "lengths"),
    [
        (False, False, [12, 12, 12]),
        (True, False, [9, 0, 7]),
        (False, True, [12, 12, 4]),
        (True, True, [9, 0, 4]),
    ],
)
def test_going_forward_stops_at_a_wall_and_on_seeing_the_goal(preconditions, surprise, lengths):
    room = "############\n#>.........#\n#........G.#\n############"
    env, params = envs_jax.from_text(room, "minigrid")
    source = params.replace(goal=np.int32([99, 99]))  # which is never in sight
    flat = jax.device_get(options.tabulate(env, source, options.Primitives(3)))
    # Three tasks walk east along the first row, and turn at its end.
    walk = Evidence(flat.obs[None, 0:40:4], np.array([[FORWARD] * 9 + [LEFT]]), np.zeros(1))
    walks = Evidence(*(np.concatenate([x] * 3) for x in walk))._replace(task=np.arange(3))
    network = from_arrays([np.zeros((104, 3))], [[0, 0, 1]])
    arrays = np.zeros((1, 0), np.int8), np.array([12]), np.zeros(1, int)
    forward = SubPolicies(3, jax.tree.map(lambda x: x[None], network), *arrays, 12)
    forward = forward.replace(guard=guards.fit(walks, 3, preconditions, surprise))
    empty, table = (options.tabulate(env, x, jax.device_put(forward)) for x in (source, params))
    start, at_wall = (empty.outcome.length[:, 3] * empty.available[:, 3])[np.array([0, 36])]
    # After four steps the goal comes into sight. After seven it is where they always had floor.
    assert [start, at_wall, table.outcome.length[0, 3]] == lengths
    assert table.outcome.cut_short[0, 3] == (lengths[2] < 12)
