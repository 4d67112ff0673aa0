import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import KEY, ROOM_ENV, ROOM_PARAMS, room_observations

import envs_jax
from jaxskills import hardware, options
from jaxskills.agents import deep
from jaxskills.agents.deep.acting import Actors
from jaxskills.agents.deep.network import Network
from jaxskills.agents.trajectories import Trajectories
from jaxskills.fracos import deep as fracos
from jaxskills.fracos.deep import discovery, hierarchy, initiation
from jaxskills.fracos.deep.hierarchy import Cursor, DeepHierarchy, Level
from jaxskills.hyperparameters import DeepFracos, DeepPPO

LEARNER = DeepPPO(16, 32, 4, 2, "mlp", 32, learning_rate=0.002, entropy=0.03, overlap=False)
ROOM = envs_jax.batched(ROOM_ENV, ROOM_PARAMS)


def random_set(seed, replays=False, vae=False):
    """Two levels of three options for ROOM, with chains of two."""
    rng, levels = np.random.default_rng(seed), []
    for choices in (4, 7):
        policy = Network.new(rng, (51,), "mlp", 8, {"policy": (choices, 1.0)})
        encoder = Network.new(rng, (51,), "mlp", 8, {"mean": (8, 1.0)}) if vae else None
        classifier = Network.new(rng, (8,), "none", 8, {"class": (4, 1.0)})
        classifier.heads["class"][1][0] = 9  # so that each level's first option can start
        policy.heads["policy"][1][4:] = 0.3  # and is often chosen
        ones = np.ones(3, np.int32)
        levels.append(
            Level(policy, encoder, classifier, rng.integers(choices, size=(3, 2)), ones, ones, ones)
        )
    return jax.device_put(DeepHierarchy(4, tuple(levels), replays, obs_shape=(51,)))


@jax.jit
def views_of(found, obs):
    return jax.vmap(found.view, (0, None))(obs, -1)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.booleans())
def test_options_do_what_a_recursion_does(seed, replays):
    found = random_set(seed, replays)
    table = jax.device_get(options.tabulate(ROOM_ENV, ROOM_PARAMS, found))
    views = jax.device_get(views_of(found, table.obs))

    def run(choice, state, taken):
        if choice < 4:
            taken.append(choice)
            return (
                None if table.outcome.terminated[state, choice] else table.next_state[state, choice]
            )
        level, number = divmod(choice - 4, 3)
        for replayed in np.asarray(found.stack[level].chains[number]):
            if state is not None:
                state = run(replayed if replays else views.greedy[state, level], state, taken)
        return state

    for state, choice in np.argwhere(table.available):
        run(choice, state, taken := [])
        assert table.path[state, choice, : table.outcome.length[state, choice]].tolist() == taken
    # The upper policy picks only options that can start.
    assert all(x < 4 or can[x - 4] for can, (_, x) in zip(*views[:2], strict=True))


@pytest.mark.parametrize("vae", [False, True])
def test_the_batch_takes_the_same_steps_as_the_executor(vae):
    found = random_set(5, vae=vae)
    table = jax.device_get(options.tabulate(ROOM_ENV, ROOM_PARAMS, found))
    agent = deep.fresh(KEY, ROOM, LEARNER, found)
    actors = Actors(KEY, ROOM(0, 20), agent)
    rollout, seen = jax.device_get(actors.roll(agent, actors.empty(agent, 40)))
    steps = rollout.steps
    assert steps.outcome.length[steps.valid].max() > 2
    for tick, slot in np.argwhere(steps.valid):
        state = np.abs(table.obs - steps.before.obs[tick, slot]).sum(axis=1).argmin()
        choice = steps.choice[tick, slot]
        length = table.outcome.length[state, choice]
        assert steps.before.mask[tick, slot].tolist() == table.available[state].tolist()
        assert (
            seen.action[tick + 1 - length : tick + 1, slot].tolist()
            == table.path[state, choice, :length].tolist()
        )


@pytest.mark.parametrize(
    ("left", "choosing", "replays", "passes"),
    [
        ((0, 0), True, False, [4, 7]),
        ((0, 0), False, False, [4, 7]),  # an option that has just finished
        ((0, 1), False, False, [4, 7]),
        ((1, 1), False, False, [4]),
        ((1, 1), False, True, []),
    ],
)
def test_a_network_runs_once_if_a_slot_needs_it_and_else_not(
    left, choosing, replays, passes, monkeypatch
):
    ran, read = [], hierarchy._read_policy

    def counted(level, obs):
        jax.debug.callback(lambda: ran.append(len(level.policy.heads["policy"][1])))
        return read(level, obs)

    monkeypatch.setattr(hierarchy, "_read_policy", counted)
    cursor, one = (
        Cursor(jnp.tile(jnp.array(left), (15, 1)), jnp.zeros((15, 2), int)),
        jnp.arange(15) == 3,
    )
    found = random_set(0, replays)
    jax.block_until_ready(
        jax.jit(lambda x: found.views(x, cursor, one & (not choosing), one & choosing))(
            room_observations()
        )
    )
    jax.effects_barrier()
    assert sorted(ran) == passes


@settings(max_examples=20)
@given(st.lists(st.booleans(), min_size=21, max_size=21))
def test_only_the_needed_rows_matter(needed):
    rows = jax.jit(hardware.only_where, static_argnums=1)(
        np.array(needed), jnp.square, np.arange(21)
    )
    assert np.asarray(rows)[needed].tolist() == np.square(np.flatnonzero(needed)).tolist()


def test_clusters_are_chains_ranked_by_usefulness():
    choice = np.array([0, 1, 0, 1, 0, 1, 2, 2, 2, 2])
    episode = np.array([0, 0, 0, 0, 1, 1, 2, 2, 2, 2])
    episodes = Trajectories(
        episode,
        np.arange(10),
        np.zeros((10, 0)),
        choice,
        1 + choice,
        choice,
        np.ones(3),
        np.ones(3, bool),
    )
    policy = Network.new(np.random.default_rng(0), (3,), "mlp", 32, {})
    rules = DeepFracos(chain_length=2, options_per_level=3, fitting_steps=300)
    obs = np.eye(3, dtype=np.float32)[choice]
    level = discovery.find_level(KEY, policy, episodes, obs, np.array([True, True, False]), rules)
    assert level.chains.tolist() == [[0, 1], [1, 0], [0, 0]]
    assert (level.fractures.tolist(), level.mean_length.tolist()) == ([3, 1, 0], [3, 3, 0])
    # Appearance, frequency and entropy in base 2, of each of the two clusters.
    np.testing.assert_allclose(
        level.usefulness, [(3 / 5 + 3 / 4 + 1) / 3, (2 / 5 + 1 / 4 + 0.5) / 3, 0], rtol=1e-5
    )
    found = DeepHierarchy(
        3,
        (level.replace(policy=policy.with_heads(np.random.default_rng(0), {"policy": (3, 1)})),),
        False,
    )
    assert views_of(found, np.eye(3)).available.tolist() == [
        [True, False, False],
        [False, True, False],
        [False] * 3,
    ]


def test_each_gan_imitates_its_own_cluster():
    rng, centres = np.random.default_rng(0), np.array([[2.0, 0], [-1, 1], [0, -2]])
    points = np.float32(np.repeat(centres, 100, axis=0) + rng.normal(0, 0.3, (300, 2)))
    examples = initiation.Examples(points, np.arange(300), np.array([100, 100, 100]))
    invented = initiation.generate(KEY, initiation.fit_gans(KEY, examples, 1500))
    # A GAN circles its target, so only the nearest centre is certain.
    distances = np.linalg.norm(invented.mean(axis=1)[:, None] - centres, axis=-1)
    assert distances.argmin(axis=1).tolist() == [0, 1, 2]
    assert (invented.std(axis=1).max(axis=1) > 0.01).all()


def test_the_papers_classifier_tells_clusters_apart_through_a_vae():
    obs, option = np.eye(4, dtype=np.float32)[np.arange(200) % 4], np.array([0, 1, -1, -1] * 50)
    points = np.asarray(initiation.latent(None, initiation.fit_vae(KEY, obs, False, 300), obs))
    classifier = initiation.fit_classifier(KEY, points, option, 2, 400, gan=True)
    assert points.shape == (200, 20)
    assert initiation.can_start(classifier, points[:4]).tolist() == [
        [True, False],
        [False, True],
        [False, False],
        [False, False],
    ]


HALL = "\n".join(["#" * 11, "#S........#", *["#.........#"] * 7, "#........G#", "#" * 11])
HALL_ENV, ACROSS = envs_jax.from_text(HALL, max_steps=24)


@pytest.fixture(scope="module")
def warm_up():
    """Nearer goals than that across the hall, in all directions."""
    pairs = np.random.default_rng(0).integers(1, 10, (200, 2, 2), np.int32)
    pairs = pairs[np.isin(np.abs(pairs[:, 0] - pairs[:, 1]).sum(axis=1), range(2, 11))]
    tasks = [ACROSS.replace(start=start, goal=goal) for start, goal in pairs[:64]]
    learner, rules = (
        dataclasses.replace(LEARNER, actors=64, ticks=8),
        DeepFracos(options_per_level=12, fitting_steps=300),
    )
    return fracos.discover(
        KEY, envs_jax.batched(HALL_ENV, tasks), 120_000, learner, rules, 0.5, 0.9
    )


def test_options_from_a_jax_world_help_on_a_new_task(warm_up):
    world, found = envs_jax.batched(HALL_ENV, ACROSS), warm_up.options
    assert (warm_up.steps, warm_up.notes) == (2 * 117 * 512, [])
    assert np.bincount(found.levels).tolist() == [0, 12, 12]

    def solved(chosen, **settings):
        agent = deep.fresh(KEY, world, LEARNER, chosen, **settings)
        *_, end = deep.train(KEY, world, agent, LEARNER, 2048, 0.95)
        chex.assert_trees_all_equal(end.agent.options, agent.options)
        return deep.evaluate(KEY, world(0, 16), end.agent, greedy=False).terminated.mean()

    control = options.random_options(KEY, found, found.mean_length)
    assert min(solved(found), solved(found, borrow_encoder=True)) > 0.9
    assert max(solved(None), solved(control)) < 0.5


def test_a_deep_set_is_saved_whole(warm_up, tmp_path):
    options.save(tmp_path / "set", warm_up.options)
    loaded = options.load(tmp_path / "set")
    chex.assert_trees_all_equal(loaded, warm_up.options)
    assert "fractures, such as" in loaded.describe()[0]["note"]


def test_too_few_successes_are_reported_with_the_returns_seen():
    rules = DeepFracos(depth=1, options_per_level=6)
    found = fracos.discover(KEY, ROOM, 4096, LEARNER, rules, success_return=5)
    (note,) = found.notes
    low, high = (f(found.trajectories[0].returns) for f in (min, max))
    assert (
        f"returned at least 5, and 5 must; their returns ran from {low:.3g} to {high:.3g}" in note
    )
    assert not views_of(found.options, room_observations()).available.any()
    with pytest.raises(ValueError, match="needs frames"):
        fracos.discover(KEY, ROOM, 4096, dataclasses.replace(LEARNER, encoder="small"))
