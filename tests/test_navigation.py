import math

import chex
import jax
import numpy as np
import pytest
from gymnax.environments.environment import Environment
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from worlds import (
    CORRIDOR,
    DOWN,
    KEY,
    LEFT,
    RIGHT,
    ROOM,
    ROOM_ENV,
    ROOM_PARAMS,
    UP,
    check_numbering,
    play,
)

import envs_jax
from envs_jax import layouts, metagrid, navigation, rendering


def test_recorded_traces_replay_step_for_step(golden):
    for case in golden("metagrid_traces.json")["cases"]:
        cells = np.array([list(row) for row in case["map"]])
        cells[tuple(case["start"])], cells[tuple(case["goal"])] = "S", "G"
        env, params = envs_jax.from_text(
            "\n".join(map("".join, cells)), "navigation", domain_size=case["domain_size"][0]
        )
        first, obs, rewards, terminated, truncated = play(env, params, case["actions"])
        if case["kind"] == "time_limit":
            assert np.flatnonzero(terminated | truncated)[0] + 1 == case["end_step"]
            assert truncated[case["end_step"] - 1] == case["final_truncated"]
            assert terminated[case["end_step"] - 1] == case["final_terminated"]
            continue
        obs = np.vstack([first, obs])
        assert ["".join(f"{x:.0f}" for x in row[:49]) for row in obs] == case["obs_walls"]
        np.testing.assert_allclose(obs[:, 49:], case["obs_goal"], atol=2e-6)
        np.testing.assert_allclose(rewards, case["rewards"], rtol=1e-6)
        assert (terminated.tolist(), truncated.tolist()) == (case["terminated"], case["truncated"])
        assert (
            layouts.shortest_path(params.walls, params.start, params.goal) == case["optimal_steps"]
        )
        if not case["layout"].startswith("generated"):
            np.testing.assert_array_equal(layouts.shipped_walls(case["layout"]), params.walls)
        else:
            names = [*metagrid.BLOCK_NAMES, "solid"]
            blocks = np.array([[names.index(name) for name in row] for row in case["blocks"]])
            np.testing.assert_array_equal(metagrid.tile(blocks), params.walls)


def test_rewards_and_termination():
    env, params = envs_jax.from_text(CORRIDOR)
    _, obs, rewards, terminated, truncated = play(env, params, [UP, LEFT, *[RIGHT] * 4])
    np.testing.assert_allclose(rewards, [-0.001] * 5 + [1], rtol=1e-6)
    np.testing.assert_allclose(obs[:, 50] * 7, [4, 4, 3, 2, 1, 0], rtol=1e-6)
    assert terminated.tolist() == [False] * 5 + [True]
    assert not truncated.any()


def test_the_time_limit_truncates_and_does_not_terminate():
    *_, terminated, truncated = play(*envs_jax.make("FourRooms"), [UP] * 500)
    assert np.flatnonzero(truncated).tolist() == [499]
    assert not terminated.any()


def test_the_window_reads_beyond_the_map_as_wall():
    window = ROOM_ENV.reset(KEY)[0][:49].reshape(7, 7)
    assert ["".join(".#"[int(x)] for x in row) for row in np.asarray(window)] == [
        *["#######"] * 3,
        "###...#",
        "###.#..",
        "###...#",
        "#######",
    ]


@pytest.mark.parametrize(
    ("goal", "bearing"),
    [
        ((1, 2), 2),
        ((3, 2), 0),
        ((2, 1), 1),
        ((2, 3), -1),
        ((3, 3), -0.5),
        ((1, 1), 1.5),
        ((2, 2), 0),
    ],
)
def test_bearing_and_distance(goal, bearing):
    params = navigation.task(np.pad(np.zeros((3, 3)), 1, constant_values=1), goal, (2, 2), 4)
    obs, _ = ROOM_ENV.reset(KEY, params)
    np.testing.assert_allclose(obs[49:], [bearing, math.dist(goal, (2, 2)) / 2], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "goals"), [("FourRooms", 68), ("NineRooms", 408), ("RameshMaze", 574)]
)
def test_fixed_maps(name, goals):
    env, params = envs_jax.make(name, seed=3)
    allowed = np.asarray(navigation.goal_cells(params.walls, 14))
    assert isinstance(env, Environment)
    assert env.name == name
    assert allowed.sum() == goals
    assert allowed[tuple(params.goal)]
    obs, state = env.reset(KEY)
    assert env.observation_space(params).contains(obs)
    assert env.state_space(params).contains(state)


def test_state_numbers_are_a_bijection():
    check_numbering(ROOM_ENV, ROOM_PARAMS)


def test_tasks_share_one_compiled_step():
    env, _ = envs_jax.make("MetaGrid")

    @jax.jit
    @chex.assert_max_traces(n=1)
    def distance_after_a_step(params):
        return env.step(KEY, env.reset(KEY, params)[1], DOWN, params)[0][50]

    assert (
        len({float(distance_after_a_step(envs_jax.make("MetaGrid", seed=s)[1])) for s in range(4)})
        > 1
    )


def block_frequencies(size, n=20_000):
    blocks = jax.jit(jax.vmap(lambda key: metagrid.sample_blocks(key, size)))(
        jax.random.split(KEY, n)
    )
    return (np.asarray(blocks)[..., None] == np.arange(9)).mean(axis=0)


def test_the_generator_matches_the_recorded_probabilities(golden):
    for case in golden("metagrid_generator_stats.json")["cases"]:
        assert case["block_names"] == [*metagrid.BLOCK_NAMES, "solid"]
        exact = np.array(case["block_probability"])
        error = np.abs(block_frequencies(case["domain_size"][0]) - exact)
        assert (error <= 4.5 * np.sqrt(exact * (1 - exact) / 20_000) + 1e-4 * (exact > 0)).all()


def test_the_generator_matches_probabilities_worked_by_hand():
    # A stairway is open on its right only at the bottom, which three blocks meet. The other two
    # first blocks are met by six each.
    frequency = block_frequencies(14)
    np.testing.assert_allclose(frequency[0, 0] * 3, [0, 0, 0, 1, 0, 0, 1, 1, 0], atol=0.04)
    np.testing.assert_allclose(frequency[0, 1] * 9, [0, 1, 2, 1, 0, 1, 2, 2, 0], atol=0.1)


@pytest.mark.parametrize("size", [7, 14, 35])
def test_generated_goals_are_far_and_reachable(size):
    tasks = jax.vmap(lambda key: metagrid.generate(key, size))(jax.random.split(KEY, 500))
    assert tasks.walls.shape == (500, size + 2, size + 2)
    assert (np.linalg.norm(tasks.goal - 1, axis=1) >= size / 2).all()
    assert np.isfinite(layouts.shortest_path(tasks.walls, tasks.start, tasks.goal)).all()


@settings(max_examples=40)
@given(st.integers(0, 2**31))
def test_shortest_paths_equal_a_flood_fill(seed):
    rng = np.random.default_rng(seed)
    walls = np.pad(rng.random((3, 5, 6)) < 0.3, [(0, 0), (1, 1), (1, 1)], constant_values=True)
    walls[:, 1, 1] = walls[:, 5, 4] = False
    found = layouts.shortest_path(walls, [(1, 1)] * 3, [(5, 4)] * 3)
    for its_walls, steps in zip(walls, found, strict=True):
        distance = np.full(its_walls.shape, np.inf)
        distance[1, 1] = 0
        for _ in range(30):
            near = np.min([np.roll(distance, d, a) for d in (1, -1) for a in (0, 1)], axis=0)
            distance = np.where(its_walls, np.inf, np.minimum(distance, near + 1))
        assert steps == distance[5, 4]


@pytest.mark.parametrize(
    "text",
    [
        ROOM.replace("\n", "\r\n"),
        "\ufeff" + ROOM.lstrip(),
        ROOM.lower(),
        ROOM.replace("\n", "  \n\n    "),
    ],
)
def test_maps_as_people_save_them(text):
    chex.assert_trees_all_equal(envs_jax.from_text(text)[1], ROOM_PARAMS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROOM.replace("S", "."), "no start"),
        (ROOM.replace("G", "."), "no goal"),
        (ROOM.replace("S.", "SS"), "2 starts"),
        (ROOM.replace("#.#...#", "#.#.#.#"), r"goal at \(3, 5\) is unreachable"),
        (ROOM.replace("S.", "S?"), r"line 3 .* '\?'"),
        (ROOM.replace("S.", "S"), "line 3 .* 6 cells"),
        (ROOM.replace("#S", ".S"), "outer wall"),
        ("A title\n" + ROOM, "line 1 "),
        ("\n \n", "empty"),
        ("#" * 300, "limit is 256"),
    ],
)
def test_bad_maps(text, cause):
    with pytest.raises(ValueError, match=cause):
        envs_jax.from_text(text)


@pytest.mark.parametrize(
    ("name", "given_settings", "cause"),
    [
        ("TenRooms", {}, "unknown world 'TenRooms'.*MetaGrid"),
        ("MetaGrid", {"size": 15}, "multiple of 7, not 15"),
        ("MetaGrid", {"size": 0}, "multiple of 7, not 0"),
        ("MetaGrid", {"size": 700}, "limited to 252"),
        ("MetaGrid", {"side": 14}, "no setting 'side'"),
        ("FourRooms", {"max_steps": 0}, "max_steps must be positive"),
        ("FourRooms", {"goal": (0, 0)}, "floor cell"),
    ],
)
def test_bad_settings(name, given_settings, cause):
    with pytest.raises(ValueError, match=cause):
        envs_jax.make(name, **given_settings)


def test_rendering():
    _, state = ROOM_ENV.reset(KEY)
    _, ax = ROOM_ENV.render(state, ROOM_PARAMS, Figure().subplots())
    image = ax.images[0].get_array()
    for cell, name in {(1, 1): "agent", (3, 5): "goal", (2, 2): "wall", (1, 2): "floor"}.items():
        assert tuple(image[cell]) == rendering.COLOURS[name]
