"""Deep PPO, and the baselines that are built on it."""

import dataclasses
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from worlds import CORRIDOR, KEY, LEFT, RIGHT

import envs_jax
from envs_jax.batch import Step
from jaxskills import hardware, options
from jaxskills.agents import deep
from jaxskills.agents.deep import gradients, network
from jaxskills.agents.deep.acting import Actors
from jaxskills.agents.deep.learning import return_moments
from jaxskills.agents.deep.network import Network
from jaxskills.agents.deep.policy import Picks, Policy
from jaxskills.agents.deep.recording import record
from jaxskills.baselines import oc_ppo, ppg
from jaxskills.hyperparameters import OCPPO, PPG, DeepPPO

WORLD = envs_jax.batched(*envs_jax.from_text(CORRIDOR, max_steps=20))
SIZES = {"actors": 8, "ticks": 16, "minibatches": 2, "encoder": "mlp", "units": 16}
SMALL = DeepPPO(**SIZES, learning_rate=0.01, overlap=False)
RNG = np.random.default_rng(0)


class Clock:
    """Pays 1 a step and shows the time. Even slots end at step 5, and odd ones time out there."""

    num_actions = 2

    def __init__(self, seed, slots):
        self.time = np.zeros(slots)

    def reset(self):
        return np.float32(self.time[:, None])

    def step(self, actions, active=None):
        self.time += 1
        final, ended, odd = self.reset(), self.time == 5, np.arange(len(actions)) % 2 == 1
        self.time[ended] = 0
        return Step(self.reset(), np.ones(len(odd), np.float32), ended & ~odd, ended & odd, final)


def always(agent, choice):
    weights, bias = agent.network.heads["policy"]
    heads = agent.network.heads | {"policy": (0 * weights, 100 * jax.nn.one_hot(choice, len(bias)))}
    return agent.replace(network=agent.network.replace(heads=heads))


def last(run):
    *_, end = run
    return end


@pytest.mark.parametrize(("size", "stride"), [(4, 4), (8, 4), (4, 2), (3, 2), (3, 1)])
def test_a_convolution_and_its_gradient_are_xlas(size, stride):
    x = np.float32(RNG.normal(size=(30, 27, 26, 3)))
    layer = network.layer(RNG, (size, size, 3, 5), 1)

    def xla(layer, x):
        layout = "NHWC", "HWIO", "NHWC"
        return layer[1] + lax.conv_general_dilated(
            x, layer[0], (stride,) * 2, "VALID", dimension_numbers=layout
        )

    def measured(convolve):
        return jax.jit(jax.value_and_grad(lambda *args: jnp.sin(convolve(*args)).mean(), (0, 1)))(
            layer, x
        )

    ours = measured(lambda layer, x: network.convolve(layer, x, stride))
    chex.assert_trees_all_close(ours, measured(xla), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "units", "weights"),
    [("impala", 256, 622_144), ("nature", 512, 600_736), ("strided", 512, 1_662_464)],
)
def test_the_encoders_have_their_papers_sizes(kind, units, weights):
    net = Network.new(RNG, (64, 64, 3), kind, units, {})
    assert sum(x.size for x in jax.tree.leaves(net)) == weights


def test_bfloat16_is_close_and_keeps_the_weights_and_outputs_whole():
    net = Network.new(RNG, (64, 64, 3), "small", 32, {"value": (1, 1.0)})
    frames = RNG.integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
    run = jax.jit(lambda net: net.output("value", frames))
    half = run(net.replace(precision="bfloat16"))
    assert half.dtype == np.float32 and (half != run(net)).any()
    np.testing.assert_allclose(half, run(net), atol=0.03)


def test_a_decision_ends_with_its_episode_and_a_time_out_bootstraps_from_the_true_state():
    agent = always(deep.fresh(KEY, Clock, SMALL, options.macros([[0, 0, 0]], 2)), 2)
    actors = Actors(KEY, Clock(0, 2), agent, gamma=0.5)
    # Rollouts of four ticks cut the second option in two.
    parts = [jax.device_get(actors.roll(agent, actors.empty(agent, 4))[0]) for _ in range(2)]
    steps, _, value, next_value = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    assert np.flatnonzero(steps.valid[:, 0]).tolist() == [2, 4, 7]
    assert steps.before.obs[[2, 4, 7], 0, 0].tolist() == [0, 3, 0]
    assert steps.outcome.reward[[2, 4], 0].tolist() == [1.75, 1.5]
    assert np.asarray(steps.outcome.bootstrap)[[2, 4]].tolist() == [[0.125, 0.125], [0, 0.25]]
    values = agent.network.output("value", np.float32([[3], [5]]))[:, 0]
    np.testing.assert_allclose(
        [value[4, 1], next_value[2, 1], next_value[4, 1]], values[np.array([0, 0, 1])], atol=1e-5
    )


def test_recording_keeps_whole_episodes_and_each_decisions_observation():
    agent = always(deep.fresh(KEY, Clock, SMALL, options.macros([[1, 0, 1]], 2)), 2)
    episodes, obs = record(KEY, Clock, agent, slots=2, ticks=4, rollouts=3)
    assert episodes.episode.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert obs[episodes.state, 0].tolist() == [0, 3] * 4
    assert (episodes.length.tolist(), episodes.actions.tolist()) == (
        [3, 2] * 4,
        [1, 0, 1, 1, 0] * 4,
    )
    assert (episodes.returns.tolist(), episodes.terminated.tolist()) == (
        [5] * 4,
        [True, True, False, False],
    )


def test_the_reward_scale_uses_the_learners_discount_and_resets_with_the_episode():
    ends = np.array([[False], [True], [False]])
    carried = np.array([4.0])
    moments = return_moments(carried, Step(None, np.ones((3, 1)), ends & False, ends, None), 0.5)
    assert (moments.tolist(), carried.tolist()) == ([3, 3 + 2.5 + 1, 9 + 6.25 + 1], [1])


def test_a_rows_loss_by_hand():
    settings = DeepPPO(clip=0.2, clip_value=True, value_weight=0.5, entropy=0.1)
    outputs = {"policy": jnp.array([0.0, 0, 9]), "value": jnp.array([2.0])}
    picks = Picks(jnp.array([1]), jnp.log(jnp.array([0.25])), jnp.array([True]), jnp.array([-1]))
    data = gradients.Data(jnp.array([True, True, False]), picks, 1.0, 2.0)
    row = gradients.Minibatch(0, data, jnp.array([3.0]), jnp.array([0.5]), 0.5)
    # The ratio is 2 and pays as 1.2. The value moved by 1, and counts as if it had by 0.2.
    expected = 0.5 * (0.5 * 1.8**2 - 1.2 * 3 - 0.5 * 0.1 * np.log(2))
    np.testing.assert_allclose(
        gradients.row_loss(Policy(), settings, outputs, row), expected, rtol=1e-5
    )


def test_pieces_add_up_to_the_whole_minibatch(monkeypatch):
    agent = deep.fresh(KEY, WORLD, SMALL, options.macros([[RIGHT] * 2, [LEFT] * 3], 4))
    whole = last(deep.train(KEY, WORLD, agent, SMALL, 128))
    monkeypatch.setattr(gradients, "piece_size", lambda *_: 24)
    chex.assert_trees_all_close(
        last(deep.train(KEY, WORLD, agent, SMALL, 128)).agent, whole.agent, atol=1e-3
    )
    assert whole.decisions == whole.usage[1].sum() < whole.steps == 128
    assert (whole.usage[0] == whole.decisions).all()


@pytest.mark.parametrize("overlap", [False, True])
def test_ppo_learns_the_corridor_in_whole_updates(overlap):
    settings = dataclasses.replace(SMALL, overlap=overlap)
    run = list(deep.train(KEY, WORLD, deep.fresh(KEY, WORLD, SMALL), settings, 4000, 0.9))
    assert [x.steps for x in run] == list(range(128, 4000, 128))
    assert deep.evaluate(KEY, WORLD(0, 8), run[-1].agent).length.tolist() == [4] * 8


def test_evaluating_changes_nothing_and_a_run_goes_on_from_any_update():
    agent = deep.fresh(KEY, WORLD, SMALL)
    plain = list(deep.train(KEY, WORLD, agent, SMALL, 512))
    for expected, now in zip(plain, deep.train(KEY, WORLD, agent, SMALL, 512), strict=True):
        deep.evaluate(KEY, WORLD(0, 8), now.agent, greedy=False)
        chex.assert_trees_all_close(
            now.agent, expected.agent, atol=0 if hardware.on_cpu() else 1e-4
        )
    rest = list(deep.train(KEY, WORLD, plain[1], SMALL, 512))
    assert [(x.steps, x.moments[0]) for x in rest] == [(384, 384), (512, 512)]
    assert list(deep.train(KEY, WORLD, plain[-1], SMALL, 512)) == []


def test_a_run_that_diverges_ends_with_its_last_finite_weights():
    agent = deep.fresh(KEY, WORLD, SMALL)
    (end,) = deep.train(KEY, WORLD, agent, dataclasses.replace(SMALL, value_weight=1e38), 4000)
    assert end.diverged
    chex.assert_trees_all_equal(end.agent, agent)


def test_ppgs_critic_does_not_reach_the_encoder():
    agent = deep.fresh(KEY, Clock, SMALL, policy=ppg.Phasic())

    def reaches(head):
        change = jax.grad(lambda x: agent.policy.outputs(x, np.ones((1, 1)))[head].sum())(
            agent.network
        )
        return bool(change.encoder[0][0].any())

    assert [reaches(x) for x in ("value", "auxiliary", "policy")] == [False, True, True]


def test_ppgs_auxiliary_loss_by_hand():
    outputs = {
        "policy": jnp.log(jnp.array([[1.0, 3, 5]])),
        "value": jnp.ones((1, 1)),
        "auxiliary": jnp.zeros((1, 1)),
    }
    loss = ppg.auxiliary_loss(
        outputs, jnp.array([[True, True, False]]), jnp.zeros((1, 3)), 3.0, 2.0
    )
    np.testing.assert_allclose(loss, [(4 + 9) / 2 + np.log(2) + np.log(2 / 3)], rtol=1e-5)


def test_ppg_learns_and_trains_its_auxiliary_critic_only_in_that_phase():
    settings = PPG(
        **SIZES, learning_rate=0.01, epochs=1, period=4, auxiliary_batch=64, standardise="rollout"
    )
    agent = deep.fresh(KEY, WORLD, settings, policy=ppg.Phasic())
    run = list(deep.train(KEY, WORLD, agent, settings, 8000, 0.9, ppg.AuxiliaryPhase(settings)))
    heads = [x.network.heads["auxiliary"][0] for x in (agent, *(x.agent for x in run[:4]))]
    assert [bool((a != b).any()) for a, b in itertools.pairwise(heads)] == [
        False,
        False,
        False,
        True,
    ]
    assert deep.evaluate(KEY, WORLD(0, 8), run[-1].agent).length[0] == 4


@pytest.mark.parametrize("sizes", [(3,), (2, 2)])
def test_option_critic_moves_every_head_and_learns(sizes):
    settings = OCPPO(**SIZES, learning_rate=0.01, options=sizes)
    agent = deep.fresh(KEY, WORLD, settings, policy=oc_ppo.OptionCritic(sizes))
    end = last(deep.train(KEY, WORLD, agent, settings, 6000, 0.9)).agent
    assert len(end.network.heads) == 2 * len(sizes) + 2
    for name, (weights, _) in end.network.heads.items():
        assert (weights != agent.network.heads[name][0]).any(axis=0).all(), name
    assert deep.evaluate(KEY, WORLD(0, 8), end).length[0] == 4
    reset = oc_ppo.with_new_top(KEY, end).network.heads
    assert [x for x in reset if (reset[x][0] != end.network.heads[x][0]).any()] == ["policy-0"]


def test_an_option_ends_only_if_those_below_it_have():
    policy = oc_ppo.OptionCritic((2, 2))
    outputs = {"stop-0": jnp.array([99.0, -99]), "stop-1": jnp.array([99.0, -99, 99, -99])}

    def redraws(*last):
        return policy.redraws(KEY, outputs, jnp.array([*last, 0]), False).tolist()

    assert redraws(0, 0) == redraws(-1, -1) == [True, True, True]
    assert redraws(0, 1) == redraws(1, 1) == [False, False, True]
    assert redraws(1, 0) == [False, True, True]


def test_termination_is_judged_where_an_option_arrived_and_went_on():
    policy = oc_ppo.OptionCritic((2,))

    def change(drawn):
        picks = Picks(jnp.array([1, 0]), jnp.zeros(2), jnp.array([drawn, True]), jnp.array([1, 3]))
        return jax.grad(lambda x: policy.extra_loss({"stop-0": x}, picks, 2.0))(
            jnp.zeros(2)
        ).tolist()

    assert (change(False), change(True)) == ([0, 0.5], [0, 0])
