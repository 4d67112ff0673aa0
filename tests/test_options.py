import subprocess
import sys

import chex
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import CORRIDOR, DOWN, KEY, LEFT, RIGHT, ROOM_ENV, ROOM_PARAMS, UP, random_hierarchy

import envs_jax
from jaxskills import hardware, options
from jaxskills.fracos.initiation import Strength
from jaxskills.options import Executor, Move, OptionSet, macros, tabulate, tabulate_tasks, wrap


class Dither(OptionSet):
    """One option that takes random actions and never asks to stop."""

    deterministic = False
    num_options = 1
    max_length = 6

    def act(self, view, cursor, key):
        return Move(jax.random.randint(key, (), 0, self.num_actions), cursor, stop=False)


class Reluctant(Dither):
    """One option that asks to stop at once."""

    deterministic = True

    def act(self, view, cursor, key):
        return Move(jnp.int32(RIGHT), cursor, stop=True)


@jax.jit
def decide_all(smdp, choices):
    def decide(slot, inputs):
        return smdp.decide(inputs[0], slot, inputs[1])

    keys = jax.random.split(KEY, len(choices))
    return jax.lax.scan(decide, smdp.reset(KEY), (keys, choices))[1]


def both(env, params, option_set, gamma=0.9):
    return tabulate(env, params, option_set, gamma), Executor(env, params, option_set, gamma)


def test_a_macro_by_hand():
    env, params = envs_jax.from_text(CORRIDOR)
    for smdp in both(env, params, macros([[RIGHT] * 3], 4), gamma=0.5):
        steps = decide_all(smdp, np.array([4, 4, 4]))
        # The second run meets the goal on its first step, and the third starts a new episode.
        assert steps.before.index.tolist() == [0, 3, 0]
        assert steps.after.index.tolist() == [3, 4, 3]
        assert steps.outcome.length.tolist() == [3, 1, 3]
        assert steps.outcome.terminated.tolist() == [False, True, False]
        np.testing.assert_allclose(steps.outcome.reward, [-0.00175, 1, -0.00175], rtol=1e-6)
        np.testing.assert_allclose(steps.outcome.raw_reward, [-0.003, 1, -0.003], rtol=1e-6)
        np.testing.assert_allclose(steps.outcome.discount, [0.125, 0.5, 0.125])


def test_a_time_limit_inside_a_macro_by_hand():
    env, params = envs_jax.from_text(CORRIDOR, max_steps=3)
    for smdp in both(env, params, macros([[RIGHT] * 4], 4), gamma=0.5):
        last = jax.tree.map(lambda x: x[-1], decide_all(smdp, np.array([UP, 4])))
        assert (last.after.index, last.outcome.length, last.outcome.discount) == (2, 2, 0.25)
        assert last.truncated and not last.outcome.terminated
        assert last.after.obs[50] == pytest.approx(2 / 7)


def test_an_option_always_takes_a_step():
    for smdp in both(*envs_jax.from_text(CORRIDOR), Reluctant(4)):
        assert decide_all(smdp, np.array([4, 4])).after.index.tolist() == [1, 2]


def recursive_reference(views, moves, choice, state, time_left):
    """Algorithm 1 of the FraCOs paper, written as it reads. ROOM's goal is state 14."""
    visited, cut_short = [state], False

    def run(choice):
        nonlocal cut_short
        if choice < 4:
            visited.append(moves[visited[-1], choice])
            return
        for inner in views[visited[-1], choice - 4]:
            if visited[-1] == 14 or len(visited) > time_left:
                return
            if inner >= 4 and views[visited[-1], inner - 4, 0] < 0:
                cut_short = True
                return
            run(inner)

    run(choice if choice < 4 or views[state, choice - 4, 0] >= 0 else choice % 4)
    return visited[-1], len(visited) - 1, cut_short


@jax.jit
def compare(option_set, max_steps, key):
    """Mostly available choices, and what the table and the executor make of them."""
    params = ROOM_PARAMS.replace(max_steps_in_episode=max_steps, start=jnp.array([2, 4]))
    table, executor = both(ROOM_ENV, params, option_set)

    def decide(slot, key):
        weights = 0.1 + table.situation(slot).mask * (1 + table.levels)
        return table.decide(key, slot, jax.random.categorical(key, jnp.log(weights)))

    from_table = jax.lax.scan(decide, table.reset(key), jax.random.split(key, 100))[1]
    views = jax.vmap(option_set.view)(table.obs, jnp.arange(15))
    return from_table, decide_all(executor, from_table.choice), views, table.next_state


def test_the_table_equals_the_executor_and_the_papers_recursion():
    seen = dict.fromkeys(["nested", "cut short", "goal inside", "limit inside", "unavailable"], 0)

    @settings(max_examples=60)
    @given(seed=st.integers(0, 2**31 - 1), max_steps=st.integers(1, 30))
    def check(seed, max_steps):
        outputs = compare(random_hierarchy(seed), max_steps, jax.random.key(seed))
        table, executor, views, next_state = jax.device_get(outputs)
        chex.assert_trees_all_close(table, executor, atol=1e-6)
        time = 0
        for i, choice in enumerate(table.choice):
            step = jax.tree.map(lambda x, i=i: x[i], table)
            start, (*_, length, terminated, cut_short) = step.before.index, step.outcome
            expected = recursive_reference(views, next_state, choice, start, max_steps - time)
            assert (step.after.index, length, cut_short) == expected
            assert (terminated, step.truncated) == (expected[0] == 14, time + length == max_steps)
            time = 0 if terminated or step.truncated else time + length
            seen["nested"] += length > 4
            seen["cut short"] += cut_short
            seen["goal inside"] += terminated and choice >= 6 and length == 3
            seen["limit inside"] += step.after.index != next_state[start, choice]
            seen["unavailable"] += not step.before.mask[choice]

    check()
    assert min(seen.values()) >= 10, seen


@pytest.mark.parametrize("round_to", [1, 8])
def test_a_packed_table_holds_the_available_columns_in_order(round_to):
    option_set = random_hierarchy(1)
    goals = np.array([[3, 5], [1, 3]])
    tasks = jax.vmap(lambda goal: ROOM_PARAMS.replace(goal=goal))(goals)
    packed = jax.device_get(tabulate_tasks(ROOM_ENV, tasks, option_set, round_to=round_to))
    assert packed.choices.shape == (2, 15, 7 if round_to == 1 else 8)
    for task, goal in enumerate(goals):
        dense = jax.device_get(tabulate(ROOM_ENV, ROOM_PARAMS.replace(goal=goal), option_set))
        kept = packed.available[task]
        assert (np.diff(kept.astype(int)) <= 0).all()
        for name in ("choices", "next_state", "path", "cut_at"):
            expected = getattr(dense, name)[dense.available]
            np.testing.assert_array_equal(getattr(packed, name)[task][kept], expected)


def test_cutting_a_table_equals_cutting_the_hierarchy():
    option_set = random_hierarchy(2)
    cut = tabulate(ROOM_ENV, ROOM_PARAMS, option_set).up_to(2)
    shallow = tabulate(ROOM_ENV, ROOM_PARAMS, option_set.up_to(2))
    assert cut.levels.tolist() == shallow.levels.tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 0, 0]
    np.testing.assert_array_equal(cut.available, shallow.available)
    np.testing.assert_array_equal(cut.path[cut.available], shallow.path[cut.available])


def test_random_options_keep_availability_levels_and_lengths():
    model = random_hierarchy(3)
    control = options.random_options(KEY, model, [2, 2, 3.4, 3.6, 8, 0])
    real, random = (tabulate(ROOM_ENV, ROOM_PARAMS, x) for x in (model, control))
    np.testing.assert_array_equal(real.available, random.available)
    np.testing.assert_array_equal(real.levels, random.levels)
    ran = np.asarray(random.available & ~random.outcome.terminated)
    lengths = np.broadcast_to([1, 1, 1, 1, 2, 2, 3, 4, 8, 1], ran.shape)
    np.testing.assert_array_equal(random.outcome.length[ran], lengths[ran])
    assert not np.array_equal(real.path[ran], random.path[ran])


def test_rollouts_give_the_same_decisions_and_carry_options_over():
    def policy(key, situation):
        return 4 + situation.index % 2, situation.index

    params = ROOM_PARAMS.replace(max_steps_in_episode=7)
    decisions = []
    for smdp in both(
        ROOM_ENV, params, macros([[RIGHT, DOWN, RIGHT], [DOWN, LEFT, UP, UP, RIGHT]], 4)
    ):
        actors, parts = options.start_actors(KEY, smdp, 2, jnp.int32(0)), []
        roll = jax.jit(options.rollout, static_argnums=(2, 4))
        for _ in range(10):
            actors, *part = roll(KEY, smdp, policy, actors, 4)
            parts.append(part)
        steps, extras = jax.tree.map(lambda *x: np.concatenate(x), *parts)
        assert steps.valid.shape == (40, 2)
        np.testing.assert_array_equal(extras, steps.before.index)
        decisions.append(jax.tree.map(lambda x, valid=steps.valid: x[valid[:, 1], 1][:8], steps))
    assert not steps.valid.all()
    assert decisions[0].truncated.any()
    chex.assert_trees_all_close(*decisions, atol=1e-6)


def test_the_executor_runs_random_options_in_a_continuous_world():
    env, params = gymnax.make("CartPole-v1")
    steps = decide_all(Executor(env, params, Dither(2), 1.0), np.full(40, 2))
    ended = np.asarray(steps.outcome.terminated)
    assert 2 < ended.sum() < 30
    assert (steps.outcome.length[~ended] == 6).all()
    assert (steps.before.index == -1).all()
    np.testing.assert_array_equal(
        steps.before.obs[1:][~ended[:-1]], steps.after.obs[:-1][~ended[:-1]]
    )
    assert (np.abs(steps.before.obs[1:][ended[:-1]]) <= 0.05).all()


def test_wrap():
    env, params = envs_jax.from_text(CORRIDOR, max_steps=6)
    option_set = macros([[RIGHT] * 3, [LEFT], [LEFT], [LEFT]], 4)
    wrapped = wrap(env, option_set.replace(lengths=np.array([3, 1, 1, 0])), gamma=0.5)
    assert wrapped.action_space(params).n == wrapped.num_actions == 8
    first, start = wrapped.reset(KEY, params)
    _, state, reward, terminated, truncated, info = wrapped.step(KEY, start, 4, params)
    assert (reward, info["discounted_reward"]) == pytest.approx((-0.003, -0.00175))
    assert (info["length"], info["discount"], terminated, truncated) == (3, 0.125, False, False)
    assert info["mask"].tolist() == start.mask.tolist() == [True] * 7 + [False]
    # Choice 7 is unavailable, so it takes action 7 % 4, which reaches the goal.
    obs, state, reward, terminated, _, info = wrapped.step(KEY, state, 7)
    assert (reward, terminated, info["length"], info["final_observation"][50]) == (1, True, 1, 0)
    np.testing.assert_array_equal(obs, first)
    for action in (UP, UP, UP, UP, 4):
        _, state, _, terminated, truncated, info = wrapped.step(KEY, state, action)
    assert (info["length"], terminated, truncated, state.time) == (2, False, True, 0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: macros([[0], []], 4), "macro 1 is empty"),
        (lambda: macros([[0, 4]], 4), "actions run from 0 to 3"),
        (lambda: wrap(ROOM_ENV, macros([[0]], 3)), "for 3 actions.*has 4"),
        (lambda: wrap(ROOM_ENV, Reluctant(4, obs_shape=(5,))), r"\(5,\).*\(51,\)"),
        (lambda: wrap(gymnax.make("Pendulum-v1")[0], macros([], 1)), "continuous"),
        (lambda: tabulate(ROOM_ENV, ROOM_PARAMS, Dither(4)), "Dither is random"),
        (lambda: tabulate(*gymnax.make("CartPole-v1"), macros([], 2)), "use the Executor"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_importing_options_loads_no_heavy_package_method_or_learner():
    code = "import sys, jaxskills.options; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"orbax.checkpoint", "gymnax", "jaxskills.fracos", "jaxskills.agents"}


def test_mapping_widens_the_last_axis():
    widths = []

    def picked(shared, x, y):
        widths.append(x.shape[-1])
        return x[shared] + y

    def call(shared, x, y):
        return hardware.batch_last(picked, shared, x, y)

    shared, x, y = jnp.array([2, 0]), jnp.arange(60).reshape(4, 5, 3), jnp.arange(4)
    inner = jax.vmap(call, (None, 0, None))
    expected = x[..., shared] + y[:, None, None]
    np.testing.assert_array_equal(jax.vmap(inner, (None, 0, 0))(shared, x, y), expected)
    assert max(widths) == 20
    np.testing.assert_array_equal(jax.vmap(inner)(jnp.stack([shared] * 4), x, y), expected)


def test_a_bundle_opens_to_what_it_was_made_of():
    tree = {"key": KEY, "a": (jnp.eye(2), 2**30, jnp.zeros((0, 3)), 0.5), "b": jnp.int16([1, 2])}
    bundle = jax.jit(hardware.Bundle.of)(tree)
    opened = bundle.open()
    assert len(jax.tree.leaves(bundle)) == 4
    assert opened.pop("key") == tree.pop("key")
    chex.assert_trees_all_equal(opened, tree)


@pytest.mark.parametrize("chain_length", [2, 3])
def test_an_accelerator_finds_the_same_memberships(chain_length, monkeypatch):
    rng = np.random.default_rng(0)
    obs, chain = np.float32(rng.integers(4, size=(90, 2))), rng.integers(5, size=(90, chain_length))
    extents = np.full(90, 0.9), np.full(90, 1.6)
    rule = Strength.fit(obs, chain, rng.integers(-1, 3, 90), *extents, 0.7, 0.5)

    def memberships():
        return jax.jit(jax.vmap(lambda x: jax.device_put(rule).membership(x)))(obs[:9] / 2)

    row_by_row = memberships()
    monkeypatch.setattr(hardware, "on_cpu", lambda: False)
    chex.assert_trees_all_equal(row_by_row, memberships())
    assert set(np.ravel(row_by_row[0])) == {-1, 0, 1, 2}


def test_sets_with_alike_fields_never_share_a_compiled_program():
    def set_of(length):
        class Walk(options.OptionSet):
            max_length = length

        return Walk(4)

    sets = [set_of(length) for length in range(100)]
    assert jax.tree.structure(sets[0]) != jax.tree.structure(sets[1])
    length_of = jax.jit(lambda x: x.max_length)
    assert [int(length_of(x)) for x in sets] == list(range(100))
