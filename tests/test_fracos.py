import itertools
import math

import chex
import hdbscan
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import KEY, ROOM_ENV, ROOM_PARAMS

from jaxskills import fracos
from jaxskills.agents import q_learning
from jaxskills.agents.trajectories import Trajectories
from jaxskills.fracos import PAPER_FRACOS, Fracos, clusters, fractures
from jaxskills.fracos.discovery import rounds
from jaxskills.fracos.initiation import Nearest, Strength
from jaxskills.fracos.levels import find_level
from jaxskills.hyperparameters import QLearning
from jaxskills.options import tabulate_tasks
from jaxskills.studies import metagrid


def trajectories(episodes, returns):
    choice = np.concatenate(episodes)
    return Trajectories(
        episode=np.repeat(np.arange(len(episodes)), [len(x) for x in episodes]),
        state=np.zeros_like(choice),
        obs=np.arange(len(choice), dtype=np.float32)[:, None],
        choice=choice,
        length=1 + choice,
        actions=np.zeros((1 + choice).sum(), int),
        returns=np.array(returns),
        terminated=np.array(returns) > 0,
    )


@pytest.fixture(scope="module")
def paper_rounds():
    tasks = metagrid.tasks("14x14", "source", 0, 40)
    found = rounds([KEY], ROOM_ENV, [tasks], 2, 10_000, 0.95, PAPER_FRACOS, QLearning(), 0.99)
    return [level for (level,) in found]


@pytest.mark.parametrize(
    ("length", "chains", "starts"),
    [
        (1, [[0], [1], [2], [2], [0]], [0, 1, 2, 5, 6]),
        (2, [[0, 1], [1, 2], [2, 0]], [0, 1, 5]),
        (3, [[0, 1, 2]], [0]),
        (9, [], []),
    ],
)
def test_fractures_stay_inside_successful_episodes(length, chains, starts):
    episodes = trajectories([[0, 1, 2], [3, 3], [2, 0]], [1, -1, 1])
    found = fractures.cut(episodes, episodes.successful(None), length)
    assert found.chain.tolist() == chains
    assert found.obs[:, 0].tolist() == starts
    assert found.length.tolist() == [sum(chain) + length for chain in chains]


def test_a_return_of_097_means_at_most_31_steps():
    returns = [np.cumsum(np.float32([-0.001] * n + [1]))[-1] for n in (30, 31)]
    assert trajectories([[0], [0]], returns).successful(0.97).tolist() == [True, False]


def test_usefulness_by_hand():
    # Three tasks, of which the last failed. Cluster 0 has two fractures of the first trajectory
    # (5 decisions) and one of the second (4); cluster 1 has one of the first.
    label, episode = np.array([0, 0, 1, -1, 0, -1, -1]), np.array([0, 0, 0, 0, 1, 1, 1])
    appearance, frequency = np.array([3 / 5, 2 / 5]), np.array([3 / 7, 1 / 7])
    entropy = np.array([0.4 * math.log2(2.5) + 0.25 * 2, 0.2 * math.log2(5)])
    weighted = Fracos(appearance_weight=2, frequency_weight=3, entropy_weight=5)
    score = clusters.usefulness(label, episode, np.array([5, 4, 500]), weighted)
    np.testing.assert_allclose(score, (2 * appearance + 3 * frequency + 5 * entropy) / 3)
    alone = clusters.usefulness(np.array([0, 0]), np.array([0, 0]), np.array([3]), Fracos())
    np.testing.assert_allclose(alone, [(2 / 3 + 1) / 3])


def test_relevance_ignores_units_noise_and_constants():
    rng = np.random.default_rng(0)
    chain = rng.integers(2, size=(2000, 1))
    obs = np.column_stack(
        [chain + rng.normal(0, 0.3, (2000, 1)), rng.normal(size=2000), [0.1] * 2000]
    )
    spaces = []
    for units in ([1, 1, 1], [1e-3, 1e4, 7]):
        found = fractures.Fractures(None, obs * units, chain, None)
        spaces.append(fractures.by_relevance(found)(found.obs))
    np.testing.assert_allclose(*spaces, atol=1e-5)
    np.testing.assert_allclose(spaces[0].std(axis=0), [1, 0, 0], atol=0.01)


def test_copies_make_no_invented_clusters():
    assert (clusters.cluster(np.ones((500, 3)), 15).label == -1).all()
    label = clusters.cluster(np.repeat(np.eye(3), [500, 40, 16], axis=0), 15).label
    assert [len(set(part)) for part in np.split(label, [500, 540])] == [1, 1, 1]
    assert set(label) == {0, 1, 2}


def oracle_agreement(obs, chain, queries):
    """Our membership of every candidate at each query, beside hdbscan's own."""
    label, fitted, model = clusters.cluster(clusters.encode(obs, chain, 1.0), 15)
    full, end = (x[label[fitted]] for x in clusters.extents(model))
    rule = jax.device_put(
        Strength.fit(obs[fitted], chain[fitted], label[fitted], full, end, 1.0, 0.99)
    )
    size = int(rule.size)
    option, strength = (np.ravel(x[:, :size]) for x in jax.vmap(rule.membership)(queries))
    all_obs = np.vstack([np.repeat(queries, size, axis=0), obs])
    all_chains = np.vstack([np.tile(rule.candidate[:size], (len(queries), 1)), chain])
    points = clusters.encode(all_obs, all_chains, 1.0)[: len(option)]
    return option, strength, *hdbscan.approximate_predict(model, points)


@pytest.mark.parametrize("chain_length", [1, 2, 3])
def test_membership_equals_hdbscans(chain_length):
    rng = np.random.default_rng(chain_length)
    centres = rng.normal(0, 6, (6, 4))
    obs = (centres[rng.integers(6, size=400)] + rng.normal(size=(400, 4))).astype(np.float32)
    queries = (centres[rng.integers(6, size=60)] + rng.normal(0, 2, (60, 4))).astype(np.float32)
    chain = rng.integers(2, size=(400, chain_length))
    option, strength, label, probability = oracle_agreement(obs, chain, queries)
    assert 0.1 < (label >= 0).mean() < 0.99
    np.testing.assert_array_equal(option, label)
    np.testing.assert_allclose(strength, probability, atol=1e-3)


def test_membership_agrees_with_hdbscan_on_real_fractures(paper_rounds):
    episodes = paper_rounds[1].solved.trajectories
    found = fractures.cut(episodes, episodes.successful(0.95), 2)
    obs = fractures.raw(found)(found.obs)
    queries = obs[::8] + np.float32([0] * 49 + [0.03, 0.02])
    option, strength, label, probability = oracle_agreement(obs, found.chain, queries)
    ours, theirs = np.where(strength >= 0.99, option, -1), np.where(probability >= 0.99, label, -1)
    either = (ours >= 0) | (theirs >= 0)
    assert either.sum() > 50
    assert (ours == theirs)[either].mean() > 0.97  # the rest are ties, which the jitter settles


def test_a_training_fracture_belongs_to_its_own_cluster(paper_rounds):
    for (_, episodes, _), level, options in paper_rounds:
        rows, rule = np.flatnonzero(level.member >= 0), jax.device_put(level.initiation)
        option, strength = jax.vmap(rule.membership)(options.embedding(episodes.obs[rows]))
        chains = episodes.choice[rows[:, None] + np.arange(2)]
        own = (
            np.arange(len(rows)),
            (chains[:, None] == level.initiation.candidate).all(-1).argmax(1),
        )
        assert len(rows) > 100
        np.testing.assert_array_equal(option[own], level.member[rows])
        np.testing.assert_array_equal(strength[own], 1)


def test_strength_runs_the_most_frequent_chain_that_can_start():
    chain = np.array([[0, 0]] * 2 + [[5, 1]] * 3 + [[2, 2]] * 2)
    obs, option = np.float32([[0]] * 5 + [[9]] * 2), np.array([0] * 5 + [1] * 2)
    rule = jax.device_put(Strength.fit(obs, chain, option, np.ones(7), np.full(7, 4.0), 1.0, 0.5))
    anything, primitives = np.ones(6, bool), np.arange(6) < 4
    chains = jax.jit(lambda x, available: rule.chains(np.float32([1]) * x, available, 2))
    assert chains(0.5, anything).tolist() == [[5, 1], [-1, -1]]
    assert chains(0.5, primitives).tolist() == [[0, 0], [-1, -1]]
    assert chains(7.1, anything).tolist() == [[-1, -1], [2, 2]]  # strength 1 / 1.9
    assert chains(6.9, anything).tolist() == [[-1, -1], [-1, -1]]  # strength 1 / 2.1


nearest_chains = jax.jit(jax.vmap(lambda rule, *x: rule.chains(*x, 5), (None, 0, None)))


@settings(max_examples=25)
@given(st.integers(0, 2**31), st.integers(1, 900))
def test_nearest_equals_brute_force(seed, size):
    rng = np.random.default_rng(seed)
    obs, queries = (rng.integers(-2, 3, (n, 3)).astype(np.float32) for n in (size, 10))
    chain, option = rng.integers(3, size=(size, 2)), rng.integers(-1, 5, size)
    available = rng.random(3) < 0.7
    rule = Nearest.fit(obs, chain, option)
    rounded = np.rint(obs / rule.unit).astype(int)
    rows = [(*x, *c, o) for x, c, o in zip(rounded, chain, option, strict=True) if o >= 0]
    counted = [(row, len(list(same))) for row, same in itertools.groupby(sorted(rows))]
    for query, chains in zip(queries, nearest_chains(rule, queries, available), strict=True):
        point, expected = np.rint(query / rule.unit), np.full((5, 2), -1)
        ranked = [
            (((point - row[:3]) ** 2).sum(), -n, row) for row, n in counted if available[row[3]]
        ]
        if ranked:
            *_, first, second, its_option = min(ranked)[2]
            expected[its_option] = first, second
        np.testing.assert_array_equal(chains, expected)


def test_a_level_keeps_the_most_useful_clusters(paper_rounds):
    episodes, full = paper_rounds[0].solved.trajectories, paper_rounds[0].level
    top = find_level(episodes, 0.95, Fracos(**vars(PAPER_FRACOS) | {"options_per_level": 3}))
    assert (np.diff(full.usefulness) <= 0).all()
    np.testing.assert_array_equal(top.usefulness, full.usefulness[:3])
    np.testing.assert_array_equal(top.member, np.where(full.member < 3, full.member, -1))
    assert top.mean_length.tolist() == [2, 2, 2]


def test_higher_levels_are_made_of_lower_options(paper_rounds):
    first, second = (np.asarray(x.level.initiation.candidate) for x in paper_rounds)
    assert first.max() == 3
    assert 4 <= second.max() < 24


@pytest.mark.parametrize("initiation", ["nearest", "strength"])
@pytest.mark.parametrize(
    ("success_return", "why"),
    [(2, "no trajectory returned 2; the best return was 0.995"), (0.9, "10 fractures form no")],
)
def test_an_empty_level_is_reported_and_harmless(initiation, success_return, why):
    tasks = jax.tree.map(lambda x: np.stack([x, x]), ROOM_PARAMS)
    with pytest.warns(UserWarning, match=f"level [12] is empty: {why}"):
        options = fracos.discover(
            KEY,
            ROOM_ENV,
            tasks,
            depth=2,
            success_return=success_return,
            settings=Fracos(initiation=initiation),
        )
    assert not options.levels.any()
    assert tabulate_tasks(ROOM_ENV, tasks, options).choices.shape == (2, 15, 4)


def test_discovered_options_speed_up_unseen_tasks():
    sources, unseen = (metagrid.tasks("14x14", role, 0, 40) for role in ("source", "test"))
    options = fracos.discover(KEY, ROOM_ENV, sources, depth=2, settings=Fracos(chain_length=3))
    assert options.max_length == 9
    tables = tabulate_tasks(ROOM_ENV, unseen, options)
    flat, deep = (q_learning.train_tasks(KEY, tables.up_to(d), QLearning(), 600) for d in (0, 2))
    assert deep.curve.terminated.mean() > 0.3 > 0.15 > flat.curve.terminated.mean()


def test_one_pass_gives_the_hierarchy_that_its_episodes_alone_give():
    tasks = metagrid.tasks("14x14", "source", 0, 40)
    each = rounds([KEY], ROOM_ENV, [tasks], 2, 10_000, 0.95, Fracos(), QLearning(), 0.99)
    (first,), (second,) = each
    episodes, rewritten = first.solved.trajectories, second.solved.trajectories
    np.testing.assert_array_equal(rewritten.actions, episodes.actions)
    assert len(rewritten.choice) < 0.7 * len(episodes.choice)
    recorded = fracos.discover_from(episodes, depth=2, success_return=0.95)
    chex.assert_trees_all_equal(second.options, recorded)


def test_a_level_does_not_depend_on_the_depth_asked_for(paper_rounds):
    tasks = metagrid.tasks("14x14", "source", 0, 40)
    ((alone,),) = rounds([KEY], ROOM_ENV, [tasks], 1, 10_000, 0.95, PAPER_FRACOS, QLearning(), 0.99)
    chex.assert_trees_all_equal(alone.level.initiation, paper_rounds[0].level.initiation)
