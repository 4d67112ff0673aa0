"""For each baseline, the mechanism that defines it, and that it learns a small task."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from scipy import special, stats
from worlds import CORRIDOR, KEY, LEFT, RIGHT, fewest_steps

import envs_jax
from jaxskills import options
from jaxskills.agents import dqn, intra_option, ppo, q_learning
from jaxskills.agents.networks import MLP
from jaxskills.baselines import controls, dceo, graph_options, option_critic, transfer
from jaxskills.baselines.ez_greedy import ez_greedy
from jaxskills.hyperparameters import DCEO, PPO, OptionCritic, QLearning
from jaxskills.options import Primitives, rollout, start_actors, tabulate, tabulate_tasks

ENV, PARAMS = envs_jax.from_text(CORRIDOR, max_steps=20)
BACKWARDS = envs_jax.from_text("#######\n#G...S#\n#######", max_steps=20)[1]
SMALL_PPO = PPO(actors=4, ticks=16, learning_rate=0.003, entropy=0.01, policy_layers=(32, 8))
MARKS = np.array([5000, 10_000, 30_000])
TWO_ROOMS = envs_jax.from_text("""
#########
#S..#...#
#.......#
#...#..G#
#########
""")


def corridor(params=PARAMS):
    return tabulate(ENV, params, Primitives(4), 0.9)


@pytest.mark.parametrize(
    "kind", [transfer.FineTuned, transfer.Progressive, transfer.ModulatingMask]
)
def test_a_transferring_model_learns_opposite_tasks_in_turn_and_then_a_new_one(kind):
    carried = transfer.learn_in_turn(KEY, kind, [corridor(), corridor(BACKWARDS)], SMALL_PPO, MARKS)
    assert carried.solved == [True, True]
    result = ppo.train(KEY, corridor(), SMALL_PPO, MARKS, model=carried.model)
    assert result.curve.length[-1] == 4


def test_transfer_ppo_starts_from_the_last_tasks_policy():
    carried = transfer.learn_in_turn(KEY, transfer.FineTuned, [corridor()], SMALL_PPO, MARKS)
    result = ppo.train(KEY, corridor(), SMALL_PPO, [1, 2, 64], model=carried.model)
    chex.assert_trees_all_equal(result.best_params, carried.model.weights[0])
    assert result.curve.length[0] == 4


@jax.default_matmul_precision("highest")
def test_progressive_columns_are_frozen_and_feed_the_later_ones():
    network, x = MLP((3, 2), 2), np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    model, columns = transfer.Progressive.begin(KEY, 4, [network], tasks=3), []
    for key in jax.random.split(KEY, 3):
        vector, unravel = model.start(key, 4, [network], 1.0)
        columns.append(unravel(vector + 0.2)[0])
        earlier, model = model, model.after([columns[-1]])
    # Equation 1, a column at a time: `hidden[k]` lists column k's layers.
    hidden = []
    for column in columns:
        layers = [x]
        for depth, (kernel, bias, lateral) in enumerate(column):
            below = np.hstack([np.zeros((7, 0)), *(h[depth] for h in hidden if depth)])
            total = layers[-1] @ kernel + bias + below @ lateral[: below.shape[1]]
            layers.append(np.maximum(total, 0))
        hidden.append(layers)
    np.testing.assert_allclose(earlier.run(0, network, columns[2], x), total, atol=1e-5)
    for (before, _), (after, _), units in zip(
        earlier.frozen[0], model.frozen[0], (3, 2), strict=True
    ):
        np.testing.assert_array_equal(before[:, : 2 * units], after[:, : 2 * units])
        assert after[:, 2 * units :].any() and not before[:, 2 * units :].any()


def test_a_mask_only_drops_fixed_weights_and_mixes_the_earlier_scores():
    model = transfer.ModulatingMask.begin(KEY, 2, [MLP((), 2)], tasks=2)
    first = transfer.Scores(np.float32([[3, -3], [-1, 1]]), np.float32([5, 5, 0]), 0.0)
    model, backbone = model.after([[first]]), model.backbone[0][0]
    np.testing.assert_array_equal(model.earlier[0][0][0], first.new)  # there was nothing to mix
    chex.assert_trees_all_equal(model.backbone[0][0], backbone)
    # A quarter of the first task's scores, and three quarters of the new.
    second = transfer.Scores(
        np.float32([[-0.5, 0.5], [0.5, -0.5]]), np.log(np.float32([1, 9, 3])), 0.0
    )
    np.testing.assert_array_equal(
        model.weights(0, [second])[0], backbone * np.array([[1, 0], [1, 0]])
    )
    gradient = jax.grad(lambda x: model.weights(0, [x])[0].sum())(second)
    np.testing.assert_allclose(gradient.new, 0.75 * backbone, rtol=1e-5)
    mixing = jax.grad(lambda x: model.weights(0, [x])[0][0, 0])(second).mixture
    np.testing.assert_allclose(mixing, backbone[0, 0] * 3.5 * 3 / 16 * np.array([1, 0, -1]), 1e-5)


def test_ez_greedys_durations_follow_the_zeta_law():
    endless = corridor().replace(max_steps=np.int32(10**9))
    endless = endless.replace(outcome=endless.outcome._replace(terminated=np.zeros((5, 4), bool)))
    smdp = ez_greedy(endless, 4, epsilon=0.2)

    def tick(slot, _):
        following, last = smdp.tick(KEY, slot, jnp.int32(-1))
        return following, (slot.left, following.left, last.choice)

    before, after, choice = jax.device_get(jax.lax.scan(tick, smdp.reset(KEY), length=200_000)[1])
    started = (before == 0) & (choice >= 0)
    assert started.sum() / (before == 0).sum() == pytest.approx(0.2, abs=0.005)
    law = np.arange(1, 9) ** -2.0 / special.zeta(2)
    counts = np.bincount(np.minimum(after[started], 8))
    assert stats.chisquare(counts, np.append(law, 1 - law.sum()) * started.sum()).pvalue > 0.01
    assert stats.chisquare(np.bincount(choice[started])).pvalue > 0.01
    assert (choice[1:] == choice[:-1])[before[1:] > 0].all()


def test_ez_greedy_learns_and_its_evaluations_do_not_explore():
    table = tabulate(*TWO_ROOMS, Primitives(4))
    result = q_learning.train(KEY, ez_greedy(table, 4, 1.0), QLearning(), 50_000)
    assert result.curve.length == 8
    assert ppo.train(KEY, ez_greedy(corridor(), 4, 0.1), SMALL_PPO, MARKS).curve.length[-1] == 4


def test_the_controls():
    assert controls.repeat(2, 3).actions.tolist() == [[0, 0, 0], [1, 1, 1]]
    one, other = (controls.random_macros(key, 4, 4, 6) for key in jax.random.split(KEY))
    assert one.lengths.tolist() == [6] * 4 and (one.actions != other.actions).any()
    for found in (one, controls.repeat(4, 3)):
        assert q_learning.train(
            KEY, tabulate(*TWO_ROOMS, found), QLearning(), 20_000
        ).curve.terminated


def test_a_policy_remembers_within_an_episode_only():
    def count(key, situation, memory):
        return jnp.int32(RIGHT), memory + 1

    actors = start_actors(KEY, corridor(), 1, jnp.int32(0))
    counts = rollout(KEY, corridor(), count, actors, 9, forgetting=jnp.int32(0))[2]
    assert counts.ravel().tolist() == [1, 2, 3, 4, 1, 2, 3, 4, 1]


def test_option_critics_gradients_by_hand():
    now = option_critic.Outputs(
        jnp.array([[0.0, 1]]), jnp.array([[0.3, 0.3]]), jnp.zeros((1, 2, 2))
    )
    after = option_critic.Outputs(
        jnp.array([[5.0, 2]]), jnp.array([[0.9, 0.25]]), jnp.zeros((1, 2, 2))
    )
    one = np.ones(1, int)
    assert option_critic.arrival_value(after.q, after.stop, one) == 0.75 * 2 + 0.25 * 5
    fresh = dqn.Replayed(None, 0 * one, None, 0.9 * one, None, None, one, memory=one)
    here, there = jax.grad(option_critic.actor_loss, (0, 1))(now, after, 4.0, fresh, OptionCritic())
    # Option 1 took action 0 and gained 4 - 1. It is 3 worse than the best where it arrived.
    assert here.logits.tolist() == [[[0, 0], [-1.5, 1.5]]]
    np.testing.assert_allclose(there.stop, [[0, -3 + 0.01]])
    assert not (here.stop.any() or here.q.any() or there.q.any() or there.logits.any())


def test_option_critic_keeps_its_option_until_it_stops():
    head = option_critic.Head(OptionCritic(options=2, layers=()), choices=2)
    # Option 1 is the better, option 0 stops half the time, and option k takes action k.
    layer = {"kernel": np.zeros((1, 8)), "bias": np.array([0, 1, 0, 0, 99, 0, 0, 99.0])}
    situation = options.Situation(np.zeros(1), 0, np.ones(2, bool))

    def act(running, draw):
        noise = jnp.array([draw, *[0.5] * 5])
        return tuple(
            map(int, head.act([{"params": {"Dense_0": layer}}], noise, situation, running, 0))
        )

    assert (act(0, 0.6), act(0, 0.4), act(-1, 0.6)) == ((0, 0), (1, 1), (1, 1))


SMALL = dict(actors=4, warmup=64, capacity=4096, target_period=8, learning_rate=0.002, epsilon=0.3)  # noqa: C408


def test_option_critic_learns_and_every_head_moves():
    result = option_critic.train(KEY, corridor(), OptionCritic(**SMALL), MARKS)
    assert result.curve.length[-1] == 4
    q, stop, logits = np.split(result.params["params"]["Dense_1"]["kernel"], [4, 8], axis=1)
    assert min(np.abs(x).max() for x in (q, stop, logits)) > 0.01  # they start at zero


@struct.dataclass
class Place(environment.EnvState):
    cell: jax.Array


class Field(environment.Environment):
    """An empty 3x5 grid without any reward, which shows the cell's number."""

    num_actions, default_params = 4, environment.EnvParams(10_000)

    def reset_env(self, key, params):
        return jnp.int32(0), Place(0, jnp.zeros(2, int))

    def step_env(self, key, state, action, params):
        cell = jnp.clip(state.cell + jnp.asarray(envs_jax.grid.MOVES)[action], 0, jnp.array([2, 4]))
        return cell[0] * 5 + cell[1], Place(state.time + 1, cell), 0.0, False, {}

    def action_space(self, params):
        return spaces.Discrete(4)

    def observation_space(self, params):
        return spaces.Discrete(15)


def test_dceo_learns_the_laplacians_eigenvectors_and_options_that_climb_them():
    settings = DCEO(options=2, epsilon=1.0, probability=0.0, batch=128, learning_rate=0.001)
    result = dceo.train(
        KEY, options.semi_mdp(Field(), Field.default_params, gamma=0.9), settings, 150_000
    )
    head = dceo.Head(settings, 4)
    learned = np.asarray(head.networks[2].run(result.weights[2], np.eye(15)))
    # A path's second eigenvector is half a cosine wave, and the longer side has the smoother.
    row, col = np.indices((3, 5)).reshape(2, -1) + 0.5
    true = [np.ones(15), np.cos(np.pi * col / 5), np.cos(np.pi * row / 3)]
    cosines = [
        x @ y / np.linalg.norm(x) / np.linalg.norm(y) for x, y in zip(learned.T, true, strict=True)
    ]
    assert np.abs(cosines).min() > 0.95
    centre = head.option_values(result.weights[1], np.eye(15)[7]).argmax(axis=-1)
    assert centre[0] == (LEFT if cosines[1] > 0 else RIGHT)


def test_dceo_learns():
    assert dceo.train(KEY, corridor(), DCEO(**SMALL), MARKS).curve.length[-1] == 4


def transitions(env, params):
    table = jax.device_get(tabulate(env, params, Primitives(4)))
    state, action = np.nonzero(np.asarray(env.occupiable(params))[:, None] & table.available)
    return np.column_stack([state, action, table.next_state[state, action]])


def test_a_corridors_first_eigenoptions_run_to_its_ends():
    found = graph_options.eigenoptions(transitions(ENV, PARAMS), 5, 4, count=2)
    assert found.scores.tolist() == pytest.approx([1 - np.cos(np.pi / 4)] * 2, abs=1e-6)
    # The eigenvector is cos(k pi / 4) times the root of the degree: 1, 1, 0, -1, -1.
    assert sorted(found.policy.T.tolist()) == [
        [-1, -1, LEFT, LEFT, LEFT],
        [RIGHT, RIGHT, RIGHT, -1, -1],
    ]


def test_betweenness_finds_the_door_and_uses_only_what_was_seen(tmp_path):
    seen = transitions(*TWO_ROOMS)
    found = graph_options.betweenness(seen, 21, 4, count=3, reach=1)
    table = jax.device_get(tabulate(*TWO_ROOMS, found))
    door = 10
    assert found.levels.tolist() == [1, 1, 0] or found.levels.tolist() == [1, 0, 0]
    assert set(table.next_state[table.available[:, 4], 4]) - {20} <= {door - 1, door, door + 1}
    left_room = seen[(seen[:, [0, 2]] % 7 < 3).all(axis=1)]
    assert (graph_options.betweenness(left_room, 21, 4, 3, reach=1).policy[door:14] == -1).all()
    options.save(tmp_path, found)
    with pytest.raises(ValueError, match="21 numbered states, but Navigation has 5"):
        tabulate(ENV, PARAMS, options.load(tmp_path))


def test_an_intra_option_step_by_hand():
    # From state 1 both options step right. Option 0 then goes on, option 1 stops, and 2 goes left.
    policy = np.array([[3, 3, -1], [3, 3, 2], [3, -1, -1], [-1, -1, -1], [-1, -1, -1]], np.int32)
    found = graph_options.GraphOptions(4, policy, np.zeros(3), 4)
    table = tabulate(ENV, PARAMS, found, 0.5)
    q = jnp.zeros((5, 7)).at[2, 0].set(8).at[2, 4].set(4)
    step = jnp.int32(1), jnp.int32(RIGHT)
    q, reached = intra_option.learn_step(
        table, intra_option.link(table), q, q.max(axis=1), step, -1, 1.0
    )
    assert reached == 2
    np.testing.assert_allclose(q[1], [0, 0, 0, 3.999, 1.999, 3.999, 0], rtol=1e-6)


@pytest.mark.parametrize("method", [graph_options.eigenoptions, graph_options.betweenness])
def test_graph_options_reach_the_true_values_from_intra_option_steps(method):
    env, params = TWO_ROOMS
    found = method(transitions(env, params), 21, 4, 4)
    tables = tabulate_tasks(env, jax.tree.map(lambda x: x[None], params), found, 0.9, round_to=8)
    table = jax.device_get(jax.tree.map(lambda x: x[0], tables))
    true = np.zeros(table.available.shape)
    for _ in range(100):
        ahead = np.where(table.available, true, -9).max(axis=1)[table.next_state]
        true = table.outcome.reward + table.outcome.bootstrap * ahead
    result = q_learning.train(KEY, table, QLearning(epsilon=1.0, updates="intra-option"), 100_000)
    learned = table.available & (result.visits.sum(axis=1) > 0)[:, None]
    np.testing.assert_allclose(result.q[learned], true[learned], atol=1e-5)
    assert result.curve.length == fewest_steps(env, params)
    brief = q_learning.train(KEY, table, QLearning(bias=0.0, updates="intra-option"), 30)
    moved = np.isfinite(brief.q) & (brief.q < 0)
    assert (moved & (brief.visits == 0))[:, 4:].any()  # options that were never chosen there


def test_a_state_in_one_half_of_the_batch_alone_cannot_drive_its_features_up():
    def loss(size):
        here = jnp.zeros((8, 2)).at[0].set(size)
        return dceo.laplacian_loss(here, here, jnp.ones(8, bool), 1.0)

    assert jax.grad(loss)(0.5) < 0 == jax.grad(loss)(10.0)
