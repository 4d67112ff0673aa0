"""Other people's worlds and learners: gymnax, the host bridge, Gymnasium, and joined sets."""

import subprocess
import sys

import chex
import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image
from worlds import CORRIDOR, DOWN, KEY, LEFT, RIGHT, ROOM_ENV, ROOM_PARAMS, random_hierarchy

import envs_jax
from jaxskills import datasets, gym, options, pictures
from jaxskills.agents import dqn, ppo, q_learning
from jaxskills.hyperparameters import DQN, PPO, QLearning
from jaxskills.options import Executor, Primitives, Table, macros, observations, semi_mdp, tabulate

FrozenLake = type(gymnax.make("FrozenLake-misc")[0])
DISCRETE = "CartPole-v1 Acrobot-v1 Breakout-MinAtar Asterix-MinAtar Catch-bsuite".split()
DISCRETE += "DeepSea-bsuite FourRooms-misc FrozenLake-misc BernoulliBandit-misc".split()


class NumberedLake(FrozenLake):
    deterministic = True

    def num_states(self, params):
        return self.n_states

    def state_index(self, state, params):
        return state.position

    def state_at(self, index, params):
        return self.reset_env(KEY, params)[1].replace(position=index)


@pytest.mark.parametrize("name", DISCRETE)
def test_gymnax_worlds_run_options_through_the_executor(name):
    env, params = gymnax.make(name)
    smdp = semi_mdp(env, params, macros([[0, 1]], env.num_actions))
    assert isinstance(smdp, Executor)
    last = jax.jit(lambda key: smdp.decide(key, smdp.reset(key), env.num_actions)[1])(KEY)
    assert last.outcome.length == 2 or last.outcome.terminated


def test_observations_of_several_parts_are_encoded_as_gymnasium_does():
    ours, theirs = gymnax.environments.spaces, gymnasium.spaces
    spaces = [
        x.Dict({"b": x.Tuple([x.Discrete(3), x.Box(0, 9, (2,))]), "a": x.Discrete(2)})
        for x in (ours, theirs)
    ]
    env = type("World", (), {"observation_space": lambda self, params: spaces[0]})()
    obs = {"b": (2, np.float32([4, 5])), "a": 0}
    assert (
        observations.encode(obs, env, None).tolist()
        == theirs.flatten(spaces[1], obs).tolist()
        == [1, 0, 0, 0, 1, 4, 5]
    )


@pytest.mark.parametrize("success_rate", [1 / 3, 0.999999])
def test_a_random_world_is_never_frozen_into_a_table(success_rate):
    env = NumberedLake(success_rate=success_rate)
    for build in (
        options.check_world,
        lambda *x: semi_mdp(*x),
        jax.jit(lambda *x: tabulate(*x, Primitives(4)), static_argnums=0),
    ):
        with pytest.raises(ValueError, match="draws random numbers in step_env"):
            build(env, env.default_params)


def test_a_world_that_opts_in_gets_a_table_with_one_hot_observations():
    env = NumberedLake(is_slippery=False)
    table = semi_mdp(env, env.default_params, macros([[1, 1, 2, 2, 1, 2]], 4))
    assert isinstance(table, Table)
    assert (table.outcome.raw_reward[0, 4], table.obs.tolist()) == (1, np.eye(16).tolist())


class Melting(NumberedLake):
    def step_env(self, key, state, action, params):
        obs, state, reward, *rest = super().step_env(key, state, action, params)
        return obs, state, reward - (state.time > 5), *rest


class TooFew(NumberedLake):
    def num_states(self, params):
        return 8


class Mirrored(NumberedLake):
    def state_at(self, index, params):
        return super().state_at(15 - index, params)


@pytest.mark.parametrize(
    ("world", "cause"),
    [
        (Melting, "steps from a state otherwise"),
        (TooFew, "not from 0 to"),
        (Mirrored, "another observation"),
    ],
)
def test_a_numbering_that_does_not_capture_the_state_is_refused(world, cause):
    env = world(is_slippery=False)
    with pytest.raises(ValueError, match=cause):
        tabulate(env, env.default_params, Primitives(4))


@pytest.mark.parametrize("name", ["FourRooms", "ComboGrid", "SimpleCrossing"])
def test_our_worlds_pass_the_check(name):
    assert options.check_world(*envs_jax.make(name)) is None


@pytest.mark.parametrize("make", [gymnax.make, envs_jax.from_gymnasium])
def test_q_learning_on_a_slippery_lake_learns_the_chances(make):
    env, params = make(
        "FrozenLake-misc" if make is gymnax.make else "FrozenLake-v1", desc=["SG", "HH"]
    )
    settings = QLearning(alpha=0.05, epsilon=1.0, anneal_alpha=True)
    result = q_learning.train(KEY, semi_mdp(env, params, gamma=0.0), settings, 6000)
    np.testing.assert_allclose(result.q[0], [0, 1 / 3, 1 / 3, 1 / 3], atol=0.08)


class Counter(gymnasium.Env):
    """Shows its steps and its resets, in a buffer that it reuses. Its actions are 5 and 6."""

    observation_space, action_space = (
        gymnasium.spaces.Box(0, 99, (2,)),
        gymnasium.spaces.Discrete(2, start=5),
    )

    def __init__(self):
        self.obs = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        self.obs[:] = 0, self.obs[1] + 1
        return self.obs, {}

    def step(self, action):
        self.obs[0] += 1
        return self.obs, float(action), action == 6 and self.obs[0] == 2, False, {}


def test_the_bridge_resets_only_at_the_end_of_an_episode_and_keeps_its_last_observation():
    smdp = semi_mdp(*envs_jax.from_gymnasium(Counter, max_steps=3), macros([[0, 0]], 2), 0.5)
    actors = options.start_actors(KEY, smdp, 2, None)
    choices = jnp.array([[2, 1]] * 4)
    _, steps, _ = options.rollout(KEY, smdp, lambda choice, _: (choice, None), actors, 4, choices)
    assert steps.valid[:, 0].tolist() == [False, True, True, False]
    assert steps.outcome.reward[1:3, 0].tolist() == [7.5, 5]
    assert (steps.truncated[2, 0], steps.after.obs[2, 0].tolist()) == (True, [3, 1])
    assert steps.after.obs[:, 1].tolist() == [[1, 1], [2, 1], [1, 2], [2, 2]]
    assert steps.outcome.terminated[:, 1].tolist() == [False, True] * 2
    with pytest.raises(Exception, match="only from its latest state"):
        jax.block_until_ready(jax.vmap(smdp.tick, (None, 0, 0))(KEY, actors.slots, choices[0]))


def test_the_bridge_is_a_gymnax_environment_and_can_be_wrapped():
    env, params = envs_jax.from_gymnasium(Counter)
    for world in (env, options.wrap(env, macros([[0]], 2))):
        state = world.reset(KEY, params)[1]
        obs, state, reward, terminated, _, info = world.step(KEY, world.step(KEY, state, 0)[1], 1)
        assert (obs[0], reward, terminated, info["final_observation"][0]) == (0, 6, True, 2)


def test_ppo_learns_over_the_bridge_and_a_key_fixes_the_result():
    smdp, settings = (
        semi_mdp(*envs_jax.from_gymnasium("CartPole-v1")),
        PPO(learning_rate=0.003, entropy=0.01),
    )
    one, again = (ppo.train(KEY, smdp, settings, [10_000, 20_000]) for _ in range(2))
    chex.assert_trees_all_equal(one, again)
    assert one.curve.episode_return.max() > 100


@pytest.mark.parametrize(
    "make",
    [
        lambda: envs_jax.from_gymnasium("Pendulum-v1"),
        lambda: gym.WithOptions(gymnasium.make("Pendulum-v1"), Primitives(2)),
        lambda: gym.from_gymnax(*gymnax.make("Pendulum-v1")),
        lambda: datasets.record(KEY, *gymnax.make("Pendulum-v1"), None),
    ],
)
def test_continuous_actions_are_refused(make):
    with pytest.raises(ValueError, match="need discrete actions, and Pendulum-v1's are continuous"):
        make()


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped|alternative render)")
@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("jaxskills/FourRooms-v0", render_mode="rgb_array").unwrapped,
        lambda: (
            gymnasium.make("jaxskills/ComboGrid-v0", size=3, options=macros([[0, 1]], 3)).unwrapped
        ),
        lambda: gymnasium.make("jaxskills/MiniGridFourRooms-v0", task=2).unwrapped,
        lambda: gym.from_gymnax(*gymnax.make("CartPole-v1"), macros([[0, 1]], 2)),
        lambda: gym.from_gymnax(*gymnax.make("FrozenLake-misc"), macros([[0, 1]], 4)),
        lambda: gym.WithOptions(gymnasium.make("FrozenLake-v1"), macros([[0, 1]], 4)),
    ],
)
def test_gymnasiums_checker_passes(make, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = make()
    check_env(env, skip_render_check=isinstance(env, gym.WithOptions))
    assert env.action_masks().tolist() == [True] * env.action_space.n


def test_every_way_behind_gymnasium_takes_the_same_steps(monkeypatch):
    found, params = random_hierarchy(1), ROOM_PARAMS.replace(max_steps_in_episode=jnp.int32(11))
    envs = [
        gym.from_gymnax(ROOM_ENV, params, found),
        gym.WithOptions(gym.from_gymnax(ROOM_ENV, params), found),
    ]
    monkeypatch.setattr(gym.compiled, "semi_mdp", Executor)
    envs.append(gym.from_gymnax(ROOM_ENV, params, found))
    traces = []
    for env in envs:
        traces.append([env.reset(seed=0)])
        for action in np.random.default_rng(0).integers(10, size=150):
            traces[-1].append(step := env.step(action))
            assert (env.action_masks() == step[4]["mask"]).all()
            traces[-1] += [env.reset()] if step[2] or step[3] else []
    chex.assert_trees_all_close(*jax.tree.map(np.float32, traces), atol=1e-6)
    assert any(x[3] and x[4]["length"] > 1 for x in traces[0] if len(x) == 5)
    with pytest.raises(ValueError, match="actions run from 0 to 9"):
        envs[0].step(-1)


def test_a_set_for_another_world_is_refused_with_both_shapes():
    with pytest.raises(ValueError, match=r"shape \(51,\), but FrozenLake-v1's have shape \(16,\)"):
        gym.WithOptions(gymnasium.make("FrozenLake-v1"), random_hierarchy(0))


class Endless(options.OptionSet):
    num_options, max_length = 1, 2

    def act(self, view, cursor, key):
        return options.Move(jnp.int32(DOWN), cursor, stop=False)


def test_a_joined_set_does_what_its_parts_do(tmp_path):
    parts = random_hierarchy(2), Primitives(4), Endless(4), macros([[RIGHT, RIGHT, LEFT]], 4)
    joined = tabulate(ROOM_ENV, ROOM_PARAMS, options.join(*parts))
    alone = [tabulate(ROOM_ENV, ROOM_PARAMS, part) for part in parts]
    for field in (
        lambda x: x.available,
        lambda x: x.next_state,
        lambda x: x.outcome.length,
        lambda x: x.outcome.cut_short,
    ):
        np.testing.assert_array_equal(
            field(joined)[:, 4:], np.hstack([field(x)[:, 4:] for x in alone])
        )
    options.save(tmp_path, both := options.join(parts[3], parts[0]))
    chex.assert_trees_all_equal(options.load(tmp_path), both)
    assert both.describe()[3]["calls"] == [k + 1 for k in parts[0].describe()[2]["calls"]] != []
    with pytest.raises(ValueError, match="different numbers of actions: 4, 3"):
        options.join(parts[0], Primitives(3))


@pytest.mark.parametrize(
    ("agent", "settings"),
    [(ppo, PPO(learning_rate=0.003)), (dqn, DQN(epsilon=0.3)), (q_learning, QLearning())],
)
def test_any_learner_takes_a_joined_hierarchy(agent, settings):
    found = options.join(random_hierarchy(2), macros([[DOWN, DOWN]], 4))
    table = tabulate(ROOM_ENV, ROOM_PARAMS, found, gamma=0.9)
    result = agent.train(KEY, table, settings, np.arange(1, 6) * 20_000)
    assert result.curve.terminated[-1] and result.visits[..., 4:10].any()


def test_a_gif_has_a_frame_for_each_step_in_its_options_colour(tmp_path):
    scores = np.eye(5)[[4, 0, 0, RIGHT, 0]]
    assert pictures.save_gif(
        tmp_path / "a.gif", *envs_jax.from_text(CORRIDOR), macros([[RIGHT] * 3], 4), scores
    )
    with Image.open(tmp_path / "a.gif") as gif:
        borders = [gif.seek(i) or gif.convert("RGB").getpixel((1, 1)) for i in range(gif.n_frames)]
    assert borders == [(150,) * 3] + [(31, 119, 180)] * 3 + [(150,) * 3]


def test_importing_options_loads_nothing_heavy():
    code = "import sys, jaxskills.options; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"gymnax", "gymnasium", "orbax", "scipy", "matplotlib"}


class Coin(options.OptionSet):
    """Blind, like a macro, but random."""

    deterministic, num_options, max_length = False, 1, 3

    def view(self, obs, index):
        return ()

    def act(self, view, cursor, key):
        return options.Move(jax.random.randint(key, (), 0, 4), cursor, stop=False)


class ByState(options.OptionSet):
    num_options, max_length = 1, 3

    def view(self, obs, index):
        return index

    def act(self, view, cursor, key):
        return options.Move(jnp.where(view % 4 == 0, 2, 1), cursor, stop=view == 6)


@pytest.mark.parametrize("found", [macros([[2, 2, 1, 1, 1, 2]], 4), ByState(4), Coin(4)])
def test_remembering_answers_changes_no_step(found, monkeypatch):
    def trace():
        env = gym.WithOptions(gymnasium.make("FrozenLake-v1", max_episode_steps=8), found)
        steps = [env.reset(seed=0)]
        for action in np.random.default_rng(0).choice([0, 4, 4], 60):
            steps.append(step := env.step(action))
            steps += [env.reset()] if step[2] or step[3] else []
        return steps

    remembered = trace()
    monkeypatch.setattr(gym.wrapper, "_REMEMBERED", 0)
    chex.assert_trees_all_equal(remembered, trace())
