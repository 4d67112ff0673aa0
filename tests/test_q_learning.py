import re
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from worlds import CORRIDOR, KEY, RIGHT, ROOM_ENV, ROOM_PARAMS, random_hierarchy

import envs_jax
from jaxskills import hardware, parallel
from jaxskills.agents import q_learning
from jaxskills.agents.trajectories import follow
from jaxskills.hyperparameters import QLearning
from jaxskills.options import Executor, macros, tabulate, tabulate_tasks

GAMMA = 0.9
EXPLORING = QLearning(epsilon=0.3, alpha=0.5)


def room_table(seed=0, max_steps=500):
    params = ROOM_PARAMS.replace(max_steps_in_episode=max_steps)
    return tabulate(ROOM_ENV, params, random_hierarchy(seed), GAMMA)


def room_tables(goals):
    tasks = jax.vmap(lambda goal: ROOM_PARAMS.replace(goal=goal))(np.array(goals))
    return tabulate_tasks(ROOM_ENV, tasks, random_hierarchy(0), GAMMA)


def value_iteration(table):
    table = jax.device_get(table)
    outcome, q = table.outcome, np.zeros(table.available.shape)
    for _ in range(300):
        ahead = np.where(outcome.terminated, 0, q.max(axis=1)[table.next_state])
        q = np.where(table.available, outcome.reward + GAMMA**outcome.length * ahead, -np.inf)
    return q


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("actors", [1, 5])
def test_it_converges_to_value_iteration(seed, actors):
    table = room_table(seed, max_steps=10**6)
    # Unavailable options would start at 50 if they entered a maximum, far above any true value.
    settings = QLearning(actors=actors, epsilon=1, initial_q=0.5)
    result = q_learning.train(KEY, table, settings, 200_000)
    visited = np.asarray(result.visits).any(axis=1)
    assert visited.sum() == 11  # all floor but the goal
    assert not result.visits[~table.available].any()
    np.testing.assert_allclose(result.q[visited], value_iteration(table)[visited], atol=1e-5)
    assert (result.curve.length[0], result.curve.terminated[0]) == (6, True)


def test_a_time_out_bootstraps_from_the_state_reached():
    # One step an episode: from state 0 only state 1 is ever reached, and keeps its value of 2.
    env, params = envs_jax.from_text(CORRIDOR, max_steps=1)
    table = tabulate(env, params, macros([[RIGHT] * 4], 4), GAMMA)
    q = q_learning.train(KEY, table, QLearning(epsilon=1, initial_q=2, bias=1), 1000).q
    moved = -0.001 + GAMMA * 2
    np.testing.assert_allclose(q[0], [-0.001 + GAMMA * moved] * 3 + [moved] * 2, rtol=1e-6)


def test_the_first_updates_by_hand():
    env, params = envs_jax.from_text(CORRIDOR)
    table = tabulate(env, params, macros([[RIGHT] * 4], 4), 0.5)
    goal = 0.125 - 0.00175
    # The second actor sees the first one's update, so both count.
    result = q_learning.train(KEY, table, QLearning(actors=2, alpha=0.5), [3, 4, 11])
    assert result.decisions.tolist() == [0, 1, 2]
    assert result.q[0, 4] == pytest.approx(0.01 / 4 + goal * 3 / 4)
    annealed = q_learning.train(KEY, table, QLearning(alpha=0.5, anneal_alpha=True), 8)
    first = (0.01 + goal) / 2
    assert annealed.q[0, 4] == pytest.approx(first + 0.25 * (goal - first))


def test_the_bias_anneals_as_in_the_paper():
    levels = jnp.array([0, 1, 2, 3])
    annealed = q_learning.initial_values(levels, QLearning(initial_q=2, bias=64))
    np.testing.assert_allclose(annealed, [2, 8, 16, 128], rtol=1e-6)
    plain = q_learning.initial_values(levels, QLearning(initial_q=2, bias=64, anneal_bias=False))
    np.testing.assert_allclose(plain, [2, 128, 128, 128], rtol=1e-6)


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
@pytest.mark.parametrize("repeats", [1, 7])
def test_choices_follow_the_epsilon_greedy_law(epsilon, repeats):
    row = np.tile([-1, 2, -np.inf, 2, 0, 2], repeats).astype(np.float32)
    bits = hardware.random_bits(jnp.uint32(7), jnp.arange(60_000))
    best, columns = jax.vmap(lambda b: q_learning.epsilon_greedy(row[None], 0, epsilon, b))(bits)
    chance = (epsilon * np.isfinite(row) / 5 + (1 - epsilon) * (row == 2) / 3) / repeats
    counts = np.bincount(columns, minlength=len(row))
    assert (best == 2).all()
    assert not counts[chance == 0].any()
    assert stats.chisquare(counts[chance > 0], 60_000 * chance[chance > 0]).pvalue > 1e-3


def test_the_executor_learns_what_the_table_does():
    params = ROOM_PARAMS.replace(max_steps_in_episode=20)
    smdps = room_table(max_steps=20), Executor(ROOM_ENV, params, random_hierarchy(0), GAMMA)
    table, executor = (q_learning.train(KEY, x, EXPLORING, [100, 1000]) for x in smdps)
    visited = np.asarray(table.visits) > 0
    np.testing.assert_array_equal(table.visits, executor.visits)
    np.testing.assert_allclose(table.q[visited], executor.q[visited], atol=1e-6)
    chex.assert_trees_all_close(table.curve, executor.curve, atol=1e-6)


def test_evaluating_more_often_changes_nothing():
    rarely = q_learning.train(KEY, room_table(), EXPLORING, 300)
    often = q_learning.train(KEY, room_table(), EXPLORING, np.arange(1, 301))
    np.testing.assert_array_equal(rarely.q, often.q)


def test_the_budget_counts_primitive_steps():
    table = room_table(max_steps=10**6)
    result = q_learning.train(KEY, table, EXPLORING, 1000)
    assert result.visits.sum() == result.decisions[-1] < 900
    assert 1000 - 8 < (result.visits * table.outcome.length).sum() <= 1000


def test_a_task_learns_the_same_alone_and_in_any_batch():
    tables, keys = room_tables([[3, 5], [1, 3], [3, 1]]), jax.random.split(KEY)
    together = q_learning.train_together(list(keys), [tables, tables], EXPLORING, 300)
    chex.assert_trees_all_equal(
        together[1], q_learning.train_tasks(keys[1], tables, EXPLORING, 300)
    )
    table, expected = jax.tree.map(lambda x: x[2], (tables, together[1]))
    alone = q_learning.train(jax.random.split(keys[1], 3)[2], table, EXPLORING, 300)
    chex.assert_trees_all_equal(alone, expected)
    assert not np.array_equal(together[0].visits, together[1].visits)


def test_it_maps_over_settings():
    def train(alpha):
        return q_learning.train(KEY, room_table(), QLearning(alpha=alpha, epsilon=0.3), 300).q

    np.testing.assert_array_equal(jax.vmap(train)(jnp.array([0.1, 0.5]))[1], train(0.5))


def test_the_accelerators_batching_gives_the_same_result(monkeypatch):
    def run():
        jax.clear_caches()
        tables = room_tables([[3, 5], [1, 3]]).replace(max_steps=np.array([9, 30], np.int32))
        return tables, q_learning.train_tasks(KEY, tables, EXPLORING, [50, 300])

    one_at_a_time = run()
    monkeypatch.setattr(hardware, "on_cpu", lambda: False)
    side_by_side = run()
    jax.clear_caches()
    chex.assert_trees_all_close(one_at_a_time, side_by_side, atol=1e-6)


@pytest.mark.skipif(not hardware.on_cpu(), reason="kernels are for the CPU")
@pytest.mark.parametrize(("options", "actors"), [(0, 1), (1, 1), (4, 64), (12, 1), (5000, 1)])
def test_the_loop_is_one_kernel_that_never_copies_the_values(options, actors):
    table = tabulate(ROOM_ENV, ROOM_PARAMS, macros([[RIGHT, RIGHT]] * options, 4))
    compiled = (
        jax.jit(q_learning.train).lower(KEY, table, QLearning(actors), np.array([9])).compile()
    )
    assert compiled(KEY, table, QLearning(actors), np.array([9])).decisions[0] >= 4
    text = compiled.as_text()
    assert re.search(r' call\(.*inlineable="false",xla_cpu_small_call="true"', text)
    for name in re.findall(r"body=(%[\w.\-]+)", text):
        body = text.split(f"\n{name} ")[1].split("\n}\n")[0]
        if "dynamic-update-slice" in body and " conditional(" in body:
            assert not re.search(rf"\[15(,{4 + options})?\]\S* copy\(", body)


def test_following_a_policy():
    env, params = envs_jax.from_text(CORRIDOR, max_steps=5)
    tasks = jax.tree.map(lambda x: jnp.stack([x, x]), params)
    tables = tabulate_tasks(env, tasks, macros([[RIGHT, 0, RIGHT]], 4))
    episodes = follow(tables, np.array([[RIGHT, RIGHT, 4, 0, 0], [4, 0, 4, 0, 0]]))
    assert episodes.episode.tolist() == [0, 0, 0, 1, 1]
    assert episodes.state.tolist() == [0, 1, 2, 0, 2]
    assert episodes.choice.tolist() == [3, 3, 4, 4, 4]
    assert episodes.length.tolist() == [1, 1, 3, 3, 2]
    assert episodes.actions.tolist() == [3, 3, 3, 0, 3, 3, 0, 3, 3, 0]
    assert episodes.terminated.tolist() == [True, False]
    np.testing.assert_allclose(episodes.returns, [0.996, -0.005], rtol=1e-6)


@pytest.mark.parametrize(("marks", "cause"), [(0, "budget"), (2**31, "budget"), ([5, 3], "rise")])
def test_bad_budgets(marks, cause):
    with pytest.raises(ValueError, match=cause):
        q_learning.train(KEY, room_table(), QLearning(), marks)


def test_a_row_too_wide_for_float_priorities_draws_the_same():
    row = jnp.array([[1.0, 2.0, 2.0, -jnp.inf, 2.0]])
    wide = jnp.pad(row, ((0, 0), (0, 2**14)), constant_values=-jnp.inf)
    bits = jax.random.bits(KEY, (64,), jnp.uint32)
    narrow, wide = (
        jax.vmap(partial(q_learning.epsilon_greedy, x, 0, 0.3))(bits) for x in (row, wide)
    )
    chex.assert_trees_all_equal(narrow, wide)
    assert set(narrow[1].tolist()) == {0, 1, 2, 4}


def test_beside_an_accelerator_learning_stays_on_the_cpu(monkeypatch):
    if jax.config.jax_platforms:
        pytest.skip("JAX_PLATFORMS overrules it")
    tasks = jax.tree.map(lambda x: np.stack([x] * 3), ROOM_PARAMS)
    tables = tabulate_tasks(ROOM_ENV, tasks, macros([], 4))
    expected = q_learning.train_tasks(KEY, tables, QLearning(), 500)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def in_threads(_):
        return parallel.on_cores(lambda _: hardware.on_cpu(), range(2))

    assert not hardware.on_cpu()
    assert hardware.on_host(in_threads, KEY) == [True, True]
    assert not jax.jit(partial(hardware.on_host, lambda _: hardware.on_cpu()))(KEY)
    chex.assert_trees_all_equal(q_learning.train_tasks(KEY, tables, QLearning(), 500), expected)
