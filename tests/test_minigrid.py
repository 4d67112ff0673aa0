import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from minigrid.core.world_object import Wall
from minigrid.envs import CrossingEnv, FourRoomsEnv
from worlds import KEY, check_numbering, check_trace, fewest_steps, play

import envs_jax
from envs_jax import layouts, minigrid

TASKS = [(name, task) for name in ("SimpleCrossing", "MiniGridFourRooms") for task in (1, 2, 3)]


def test_recorded_traces_replay_step_for_step(golden):
    for (name, task), case in zip(TASKS, golden("minigrid_traces.json")["cases"], strict=True):
        check_trace(*envs_jax.make(name, task=task), case)


def test_the_papers_tasks_take_their_known_steps():
    steps = [fewest_steps(*envs_jax.make(name, task=task)) for name, task in TASKS]
    assert steps == [14, 13, 14, 7, 20, 21]


def their_bits(obs):
    # The package numbers unseen, floor, wall and goal as 0, 1, 2 and 8.
    cells = obs["image"][..., :1] == [1, 2, 8, -1]
    return np.append(cells, np.arange(4) == obs["direction"])


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_the_minigrid_package(seed):
    rng = np.random.default_rng(seed)
    shared = {"agent_view_size": 5, "max_steps": 10**6}
    theirs = FourRoomsEnv(**shared) if seed % 2 else CrossingEnv(9, 1 + seed % 3, Wall, **shared)
    theirs.reset(seed=seed)
    # Scattered walls give occlusion many more cases than rooms do.
    for x, y in rng.integers(1, theirs.width - 1, (theirs.width**2 // 8, 2)):
        if theirs.grid.get(x, y) is None and (x, y) != tuple(theirs.agent_pos):
            theirs.grid.set(x, y, Wall())
    kinds = theirs.grid.encode()[..., 0].T
    layout = kinds == 2, theirs.agent_pos[::-1], theirs.agent_dir, np.argwhere(kinds == 8)[0]
    actions = rng.choice(3, 400, p=[0.2, 0.2, 0.6])
    first, obs, _, terminated, _ = play(PLAYER, minigrid.task(*layout, 0, 1000), actions)
    np.testing.assert_array_equal(first, their_bits(theirs.gen_obs()))
    for action, our_obs, ended in zip(actions, obs, terminated, strict=True):
        their_obs, _, their_end, *_ = theirs.step(action)
        np.testing.assert_array_equal(our_obs, their_bits(their_obs))
        assert ended == their_end
        if ended:
            break


PLAYER = envs_jax.make("SimpleCrossing")[0]


def test_rewards_and_turns_by_hand():
    env, params = envs_jax.from_text("####\n#vG#\n####", "minigrid", step_reward=-1, max_steps=9)
    first, obs, rewards, terminated, _ = play(env, params, [2, 1, 0, 0, 2])
    assert [x[100:].argmax() for x in (first, *obs)] == [1, 1, 2, 1, 0, 0]
    assert rewards.tolist() == [-1, -1, -1, -1, 0]
    assert terminated.tolist() == [False] * 4 + [True]
    assert obs[3, :100].reshape(5, 5, 4)[2, 3].tolist() == [0, 0, 1, 0]  # the goal, straight ahead


@pytest.mark.parametrize(
    ("generate", "walls", "kinds"),
    [(minigrid.generate_crossing, 38, 42), (minigrid.generate_four_rooms, 101, 800)],
)
def test_generated_layouts(generate, walls, kinds):
    tasks = jax.vmap(generate)(jax.random.split(KEY, 1000))
    assert (tasks.walls.sum(axis=(1, 2)) == walls).all()
    assert len(np.unique(np.asarray(tasks.walls), axis=0)) >= kinds
    steps = layouts.shortest_path(tasks.walls, tasks.start, tasks.goal)
    assert (np.isfinite(steps) & (steps > 0)).all()


def test_state_numbers_are_a_bijection():
    check_numbering(*envs_jax.make("SimpleCrossing", seed=4))


def test_rendering_shows_the_direction():
    env, params = envs_jax.make("MiniGridFourRooms", task=3)
    _, ax = env.render(env.reset(KEY)[1], params, Figure().subplots())
    assert (ax.lines[0].get_marker(), ax.lines[0].get_xydata().tolist()) == ("<", [[3, 6]])


@pytest.mark.parametrize("settings", [{"task": 4}, {"task": 1, "seed": 1}])
def test_bad_settings(settings):
    with pytest.raises(ValueError, match="from 1 to 3, or else a seed"):
        envs_jax.make("SimpleCrossing", **settings)
