import dataclasses

import chex
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from worlds import CORRIDOR, KEY, LEFT, RIGHT

import envs_jax
from jaxskills import hardware
from jaxskills.agents import dqn, networks, ppo, training
from jaxskills.dec_options import from_flax
from jaxskills.hyperparameters import DQN, PPO
from jaxskills.options import Executor, Outcome, Primitives, Situation, Transition, macros, tabulate

ENV, PARAMS = envs_jax.from_text(CORRIDOR, max_steps=20)
# Choice 4 reaches the goal from the start. Choice 5 can never be made.
OPTIONS = macros([[RIGHT] * 4, [LEFT]], 4).replace(lengths=np.array([4, 0], np.int32))
SMALL_PPO = PPO(actors=4, ticks=16, learning_rate=0.003, entropy=0.0)
SMALL_DQN = DQN(
    actors=4, warmup=64, capacity=4096, epsilon=1.0, target_period=8, learning_rate=0.002
)
LEARNERS = pytest.mark.parametrize(("agent", "settings"), [(ppo, SMALL_PPO), (dqn, SMALL_DQN)])
MARKS = np.array([2000, 10_000, 40_000])


def corridor(max_steps=20):
    return tabulate(ENV, PARAMS.replace(max_steps_in_episode=jnp.int32(max_steps)), OPTIONS, 0.8)


def transitions(reward, discount, terminated, truncated, valid):
    reward, discount, *flags = (
        np.array(x)[:, None] for x in (reward, discount, terminated, truncated, valid)
    )
    terminated, truncated, valid = (x.astype(bool) for x in flags)
    outcome = Outcome(reward, None, discount, None, terminated, None)
    return Transition(None, None, outcome, None, truncated, valid)


def test_advantages_by_hand():
    # An option ends; a tick inside the next; that one times out; a step; a terminal step; a step.
    steps = transitions(
        reward=[1.0, 99, 2, 3, 4, 5],
        discount=[0.25, 99, 0.5, 0.5, 0.5, 0.5],
        terminated=[0, 0, 0, 0, 1, 0],
        truncated=[0, 0, 1, 0, 0, 0],
        valid=[1, 0, 1, 1, 1, 1],
    )
    found = ppo.advantages(steps, jnp.ones((6, 1)), jnp.full((6, 1), 8.0), 0.5)[:, 0]
    np.testing.assert_allclose(found[np.array([0, 2, 3, 4, 5])], [2 + 5 / 8, 5, 6 + 3 / 4, 3, 8])


def test_ppos_loss_by_hand_and_its_gradient_under_any_mask():
    mask = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1]], bool)
    old = np.log([0.25, 1, 1e-30])
    batch = ppo.Batch(
        mask,
        np.array([1, 0, 2]),
        old,
        np.array([3.0, 1, 50]),
        np.array([1.0, 3, 50]),
        np.array([1, 1, 0], bool),
    )
    logits = jnp.array([[0.0, 0, 9], [1, 50, -50], [0, 0, 0]])
    loss, gradient = jax.value_and_grad(ppo.loss)(logits, jnp.zeros(3), batch, PPO(entropy=0.1))
    # Advantages become 1 and -1, and the ratios are 2, clipped to 1.2, and 1.
    assert loss == pytest.approx((0.5 * (1 + 9) - (1.2 - 1) - 0.1 * np.log(2)) / 2)
    assert np.isfinite(gradient).all()
    assert not gradient[~mask].any()
    forced = batch._replace(log_prob=np.full(3, -500.0))  # as ez-greedy's choices can be
    assert np.isfinite(jax.grad(ppo.loss)(logits, jnp.zeros(3), forced, PPO())).all()


def test_each_epoch_deals_every_row_once_and_to_any_minibatch():
    dealt = np.asarray(ppo.deal(KEY, 12, 3, epochs=3000)).reshape(3000, 3, 4)
    assert (np.sort(dealt.reshape(3000, 12)) == np.arange(12)).all()
    hand = np.argsort(dealt.reshape(3000, 12)) // 4
    np.testing.assert_allclose((hand == 0).mean(axis=0), 1 / 3, atol=0.03)
    assert (hand[:, 0] == hand[:, 3]).mean() == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize("batch", [(), (5,), (2, 5)])
def test_the_quicker_product_has_the_plain_gradient(batch):
    x, weights = jax.random.normal(KEY, (*batch, 3)), jax.random.normal(KEY, (3, 4))
    gradients = [
        jax.grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1))(x, weights)
        for f in (networks.product, jnp.matmul)
    ]
    chex.assert_trees_all_close(*gradients, atol=1e-6)


def test_dqns_loss_by_hand():
    def remembered(terminated, truncated):
        after = Situation(jnp.zeros(1), 0, jnp.array([True, True, False]))
        outcome = Outcome(1.0, 0, 0.25, 2, jnp.bool_(terminated), False)
        return dqn.remember(Transition(after, 1, outcome, after, truncated, True))

    batch = jax.tree.map(lambda *x: jnp.array(x), remembered(False, True), remembered(True, False))
    q, next_q = jnp.array([[9, 1.5, 9], [9, 4, 9]]), jnp.array([[2, 4, 99.0]] * 2)
    # The time-out's target is 1 + 0.25 * 4, and the terminal one's is 1.
    assert dqn.loss(q, next_q, batch) == pytest.approx((0.5 * 0.5**2 + (3 - 0.5)) / 2)


@pytest.mark.parametrize("max_steps", [20, 5])
def test_dqn_learns_the_true_values(max_steps):
    table = jax.device_get(corridor(max_steps))
    true = np.zeros(table.available.shape)
    for _ in range(50):
        ahead = np.where(table.available, true, -9).max(axis=1)[table.next_state]
        true = table.outcome.reward + 0.8**table.outcome.length * ahead * ~table.outcome.terminated
    result = dqn.train(KEY, table, SMALL_DQN, MARKS)
    learned = from_flax(result.params).scores_of(table.obs)
    np.testing.assert_allclose(learned[:4, :5], true[:4, :5], atol=0.06)


@LEARNERS
@pytest.mark.parametrize("on_table", [True, False])
def test_they_find_the_shortest_path(agent, settings, on_table):
    smdp = corridor() if on_table else Executor(ENV, PARAMS, OPTIONS, 0.8)
    result = agent.train(KEY, smdp, settings, MARKS)
    assert (result.curve.length[-1], result.curve.terminated[-1]) == (4, True)
    assert (result.decisions < MARKS).all()
    assert MARKS[-1] < result.steps <= MARKS[-1] + 64 * 4
    if on_table:
        assert result.visits[..., 4].any() and not result.visits[..., 5].any()


@LEARNERS
def test_a_seed_is_the_same_alone_in_a_batch_and_however_often_evaluated(agent, settings):
    keys = jax.random.split(KEY)
    batch = jax.vmap(lambda key: agent.train(key, corridor(), settings, [300, 600]).params)(keys)
    alone = agent.train(keys[1], corridor(), settings, [100, 590, 600]).params
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[1], batch), alone, atol=1e-4)
    assert not np.allclose(*batch["params"]["Dense_1"]["bias"], atol=1e-4)


def test_ppo_maps_over_settings():
    def moved(rate):
        settings = PPO(**vars(SMALL_PPO) | {"learning_rate": rate})
        return jnp.abs(
            ppo.train(KEY, corridor(), settings, 600).params["params"]["Dense_1"]["bias"]
        ).max()

    slow, quick = jax.vmap(moved)(jnp.array([1e-6, 1e-2]))
    assert 0 < slow < 1e-3 < quick


@LEARNERS
def test_the_accelerators_batching_gives_the_same_result(agent, settings, monkeypatch):
    def run():
        jax.clear_caches()
        points = settings, dataclasses.replace(settings, learning_rate=0.001)
        runs = zip(jax.random.split(KEY), [corridor(20), corridor(7)], points, strict=True)
        return training.train_each(lambda *run: agent.train(*run, 500), list(runs))

    one_at_a_time = run()
    monkeypatch.setattr(hardware, "on_cpu", lambda: False)
    side_by_side = run()
    jax.clear_caches()
    chex.assert_trees_all_close(one_at_a_time, side_by_side, atol=1e-3)


def test_training_stops_once_the_return_is_level():
    result = ppo.train(KEY, corridor(), SMALL_PPO, [4000, 8000, 10**8], patience=2)
    assert result.curve.length.tolist() == [4, 4, 4]
    assert result.steps < 9000


def test_ppo_balances_cartpole():
    smdp = Executor(*gymnax.make("CartPole-v1"), Primitives(2))
    result = ppo.train(KEY, smdp, PPO(learning_rate=0.003, entropy=0.01), np.arange(1, 11) * 10_000)
    assert result.curve.episode_return.max() > 300


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ppo.train(KEY, corridor(), PPO(), 255), "below the 256 that PPO's first update"),
        (
            lambda: dqn.train(KEY, corridor(), DQN(), 1000),
            "below the 1,280 that DQN's first update",
        ),
        (lambda: PPO(minibatches=7), "7 minibatches do not divide"),
        (lambda: PPO(policy_layers=(0,)), "policy_layers must have"),
        (lambda: DQN(capacity=10), "capacity must be"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
