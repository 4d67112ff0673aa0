import jax
import numpy as np
import pytest
from worlds import KEY, check_numbering, check_trace, fewest_steps, play

import envs_jax
from envs_jax import rendering

DOWN, UP, RIGHT, LEFT = [0, 2, 2, 1], [0, 0, 1, 1], [1, 2, 1, 0], [1, 0, 2, 2]
MARKED = """
#####
#SM.#
#.#M#
#####
"""


def test_recorded_traces_replay_step_for_step(golden):
    for case in golden("combogrid_traces.json")["cases"]:
        task = "target" if case["task"] == "target" else case["task_index"] + 1
        env, params = envs_jax.make("ComboGrid", size=case["size"], task=task)
        assert sorted(params.goal.tolist()) == sorted(case["goals"])
        check_trace(env, params, case)


@pytest.mark.parametrize(
    ("size", "source", "target"), [(3, 16, 28), (4, 20, 40), (5, 32, 56), (6, 36, 68)]
)
def test_the_papers_tasks_take_their_known_steps(size, source, target):
    for task, steps, limit in ((1 + size % 4, source, 80), ("target", target, 16)):
        env, params = envs_jax.make("ComboGrid", size=size, task=task)
        assert (fewest_steps(env, params), params.max_steps_in_episode) == (steps, limit * size**2)


def test_markers_by_hand():
    env, params = envs_jax.from_text(MARKED, "combo")
    first, obs, rewards, terminated, _ = play(
        env, params, RIGHT + LEFT + RIGHT + DOWN + RIGHT + DOWN
    )
    assert np.flatnonzero(first).tolist() == [9, 16, 20]
    assert np.flatnonzero(obs[2]).tolist() == [1, 5, 7, 9, 16, 20]
    assert np.flatnonzero(obs[3]).tolist() == [10, 20]
    assert {i: r for i, r in enumerate(rewards) if r} == {3: 10, 23: 10}
    assert np.flatnonzero(terminated).tolist() == [23]


def test_a_wrong_prefix_is_not_dropped_early_and_a_goal_is_unseen():
    env, params = envs_jax.from_text("####\n#SG#\n####", "combo")
    _, obs, rewards, terminated, _ = play(env, params, [2, *RIGHT, 2, 2, 2, *UP, *RIGHT])
    assert rewards.tolist() == [-1] * 15 + [0]
    assert np.flatnonzero(terminated).tolist() == [15]
    assert not obs[:, 11:].any()


def test_state_numbers_are_a_bijection():
    check_numbering(*envs_jax.from_text(MARKED, "combo"))


def test_generated_targets_have_a_marker_on_each_edge():
    goals = jax.vmap(lambda key: envs_jax.combogrid.target_task(5, key).goal)(
        jax.random.split(KEY, 99)
    )
    assert (goals[:, [0, 1, 2, 3], [0, 1, 1, 0]] == np.array([1, 1, 5, 5])).all()
    assert set(np.ravel(goals[:, [0, 1, 2, 3], [1, 0, 0, 1]])) == {2, 3, 4}


def test_a_collected_marker_is_not_drawn():
    env, params = envs_jax.from_text(MARKED, "combo")
    state = env.reset(KEY)[1].replace(collected=np.array([True, False]))
    gold = (np.asarray(env.pixels(state, params)) == rendering.COLOURS["goal"]).all(axis=-1)
    assert np.argwhere(gold).tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: envs_jax.make("ComboGrid", size=2), "from 3 to 254"),
        (lambda: envs_jax.make("ComboGrid", task=0), "from 1 to 4"),
        (
            lambda: envs_jax.from_text(MARKED.replace("M.", "MG"), "combo"),
            "both a goal and markers",
        ),
        (
            lambda: envs_jax.from_text(MARKED.replace("M.", "M#"), "combo"),
            r"\(2, 3\) is unreachable",
        ),
        (
            lambda: envs_jax.from_text(f"{'#' * 12}\n#S{'M' * 9}#\n{'#' * 12}", "combo"),
            "limit is 8",
        ),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
