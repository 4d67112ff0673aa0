import functools
import itertools
import json
import math

import chex
import jax
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import KEY

import envs_jax
from jaxskills import dec_options, options
from jaxskills.agents.networks import MLP
from jaxskills.agents.trajectories import Trajectories
from jaxskills.dec_options import (
    DecOptions,
    fewest_decisions,
    from_arrays,
    levin,
    search,
    selection,
)
from jaxskills.dec_options.discovery import decompose
from jaxskills.dec_options.evidence import Candidates, Evidence
from jaxskills.dec_options.network import ACTIVE, FREE, INACTIVE, all_masks, greedy_actions
from jaxskills.hyperparameters import PPO

FIGURE_1 = from_arrays([[[2, -2], [1, -1]], [[-1], [1]]], [[1, 1], [1]])
RELU, LEAKY = jax.nn.relu, functools.partial(jax.nn.leaky_relu, negative_slope=0.2)


def random_network(seed, sizes, activation=RELU):
    rng = np.random.default_rng(seed)
    weights = [rng.normal(size=shape) for shape in itertools.pairwise(sizes)]
    return from_arrays(weights, [rng.normal(size=size) for size in sizes[1:]], activation)


def episodes(obs, actions, episode=None):
    actions, zeros = np.array(actions), np.zeros(len(actions), int)
    episode = zeros if episode is None else np.array(episode)
    return Trajectories(episode, zeros, np.float32(obs), actions, zeros + 1, actions, None, None)


def test_the_tree_of_the_papers_figure_1():
    tree = dec_options.neural_tree(FIGURE_1)
    nodes = np.column_stack([tree.node_weights, tree.node_biases])
    assert nodes.tolist() == [[2, 1, 1], [-2, -1, 1], [-2, -1, 1]]
    leaves = np.column_stack([tree.leaf_weights[..., 0], tree.leaf_biases])
    assert leaves.tolist() == [[0, 0, 1], [-2, -1, 2], [-2, -1, 0], [-4, -2, 1]]


@pytest.mark.parametrize("activation", [RELU, LEAKY])
@pytest.mark.parametrize("sizes", [(4, 3), (4, 6, 3), (4, 3, 4, 2)])
@jax.default_matmul_precision("highest")
def test_the_tree_equals_the_network(sizes, activation):
    network = random_network(0, sizes, activation)
    obs = expected = np.random.default_rng(1).normal(0, 3, (300, 4)).astype(np.float32)
    for layer, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        expected = (activation(expected) if layer else expected) @ weight + bias
    np.testing.assert_allclose(network(obs), expected, atol=1e-4)
    np.testing.assert_allclose(jax.vmap(dec_options.neural_tree(network))(obs), expected, atol=1e-4)


@pytest.mark.parametrize(("activation", "slope"), [(RELU, 0), (LEAKY, 0.2)])
def test_all_sub_policies_equal_a_plain_loop(activation, slope):
    network, masks = random_network(2, (5, 6, 3), activation), all_masks(6)
    obs = np.random.default_rng(3).normal(size=(20, 5)).astype(np.float32)
    z = obs @ network.weights[0] + network.biases[0]
    modes = {FREE: np.maximum(z, slope * z), INACTIVE: slope * z, ACTIVE: z}
    assert len({mask.tobytes() for mask in masks}) == 729
    for mask, actions in zip(masks, greedy_actions(network, masks, obs), strict=True):
        hidden = np.column_stack([modes[mode][:, unit] for unit, mode in enumerate(mask)])
        assert (
            actions.tolist() == (hidden @ network.weights[1] + network.biases[1]).argmax(1).tolist()
        )


def test_a_flax_network_keeps_its_outputs_even_past_ten_layers():
    module, obs = MLP((4,) * 11, 2), np.random.default_rng(0).normal(size=(5, 3))
    variables = jax.tree.map(lambda x: x + 0.3, module.init(KEY, obs))
    np.testing.assert_allclose(
        dec_options.from_flax(variables)(obs), module.apply(variables, obs), rtol=1e-4
    )


def test_a_blind_network_is_unchanged_on_its_data_and_ignores_the_rest():
    network, obs = random_network(0, (3, 4, 2)), np.float32([[0, 2, 1], [1, 2, 5]])
    blind = network.blind_to_constants(obs)
    np.testing.assert_allclose(blind(obs + np.float32([0, 7, 0])), network(obs), atol=1e-5)


def brute_force(covers, lengths, start=0):
    steps = covers.shape[1]
    if start == steps:
        return 0
    jumps = {1} | {
        z for row, z in zip(covers, lengths, strict=True) if row[start] and start + z <= steps
    }
    return 1 + min(brute_force(covers, lengths, start + z) for z in jumps)


def test_the_example_of_the_papers_appendix_a():
    decisions = fewest_decisions([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0]], [2, 3])
    assert decisions == 3
    assert math.exp(dec_options.log_loss(5, 4, int(decisions))) == pytest.approx(320)
    assert fewest_decisions(np.zeros((0, 7)), []) == 7


@settings(max_examples=100)
@given(st.integers(0, 2**31))
def test_fewest_decisions_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    covers, lengths = rng.random((3, 11)) < 0.35, rng.integers(1, 14, 3)
    assert fewest_decisions(covers, lengths) == brute_force(covers, lengths)


def test_recorded_levin_losses(golden):
    for case in golden("levin_cases.json")["cases"]:
        steps, actions = len(case["actions"]), case["n_primitive_actions"]
        covers = np.array([np.isin(range(steps), x["starts"]) for x in case["options"]]).reshape(
            -1, steps
        )
        lengths = [x["z"] for x in case["options"]]
        decisions = int(fewest_decisions(covers, lengths))
        assert decisions == case["min_decisions"]
        loss = dec_options.log_loss(steps, actions + len(lengths), decisions)
        assert loss == pytest.approx(case["log_loss"], abs=1e-5)
        if case["z_chosen_by"] == "reference" and lengths:
            matches = np.array([[digit == "1" for digit in x["matches"]] for x in case["options"]])
            chosen = selection._best_lengths(
                levin.streaks(matches[:, None]), np.array([steps]), actions
            )
            assert (
                chosen[covers.any(axis=1)].tolist()
                == np.array(lengths)[covers.any(axis=1)].tolist()
            )


LENGTHS, TASK = np.array([8, 6, 7, 8]), np.array([0, 0, 1, 2])


def random_problem(seed):
    """Twelve candidates from three tasks, of which the first has two episodes."""
    actions = np.where(np.arange(8) < LENGTHS[:, None], 0, -1)
    matches = (np.random.default_rng(seed).random((12, 4, 8)) < 0.75) & (actions >= 0)
    return Candidates(np.repeat([0, 1, 2], 4), None, matches), Evidence(None, actions, TASK)


def decisions_with(picks, matches):
    found = []
    for episode, steps in enumerate(LENGTHS):
        covers = [[matches[i, episode, j : j + z].all() for j in range(steps)] for i, z in picks]
        found.append(brute_force(np.reshape(covers, (-1, steps)), [z for _, z in picks]))
    return found


def held_out(candidates):
    return candidates.matches & (candidates.source[:, None] != TASK)[..., None]


@settings(max_examples=10)
@given(st.integers(0, 2**31))
def test_selection_equals_a_plain_greedy_loop(seed):
    candidates, evidence = random_problem(seed)

    def loss(picks):
        decisions = sum(decisions_with(picks, held_out(candidates)))
        return np.log(LENGTHS).sum() + decisions * math.log(3 + len(picks))

    picks = []
    for _ in range(4):
        picks.append(
            min(((i, z) for z in range(2, 6) for i in range(12)), key=lambda x: loss([*picks, x]))
        )
    expected = min((picks[:n] for n in range(5)), key=loss)
    found, its_loss = selection.select(candidates, evidence, 3, max_options=4, max_length=5)
    assert found == expected
    assert its_loss == pytest.approx(loss(expected))


@settings(max_examples=10)
@given(st.integers(0, 2**31))
def test_the_authors_rule_equals_a_plain_loop(seed):
    candidates, evidence = random_problem(seed)

    def loss(picks, matches=candidates.matches):
        each = zip(LENGTHS.tolist(), decisions_with(picks, matches), strict=True)
        return sum(steps * (3 + len(picks)) ** decisions for steps, decisions in each)

    def best(picks, pool, matches):
        pick = min(pool, key=lambda x: loss([*picks, x], matches))
        return pick, loss([*picks, pick], matches) > loss(picks, matches)

    pool = [min(((i, z) for z in range(7, 1, -1)), key=lambda x: loss([x])) for i in range(12)]
    nominees = []
    for task in range(3):
        picks, rose = [], False
        while not rose:
            pick, rose = best(picks, pool[4 * task : 4 * task + 4], held_out(candidates))
            picks.append(pick)
        nominees += picks
    picks = [best([], nominees, candidates.matches)[0]]
    while not (step := best(picks, nominees, candidates.matches))[1]:
        picks.append(step[0])
    found, its_loss = selection.select_as_the_authors(candidates, evidence, 3)
    assert found == picks
    assert its_loss == pytest.approx(math.log(loss(picks)))


def test_recurring_runs():
    targets = search.recurring_runs(np.array([[0, 1, 2, 0, 1], [2, 2, 0, 1, -1]]), longest=2)
    assert targets[0].reshape(2, 5).tolist() == [[1, 1, 0, 1, 1], [0, 0, 1, 1, 0]]


@pytest.fixture(scope="module")
def combo():
    env, _ = envs_jax.make("ComboGrid")
    tasks = [envs_jax.make("ComboGrid", size=3, task=number)[1] for number in (1, 2, 3, 4)]
    return env, [options.tabulate(env, task, options.Primitives(3)) for task in tasks]


@pytest.fixture(scope="module")
def solved(combo):
    sources = dec_options.solve(list(jax.random.split(KEY, 4)), combo[1], budget=360_000)
    return [x.policy for x in sources], [x.trajectories for x in sources]


def test_source_policies_solve_their_tasks(solved):
    for policy, episode in zip(*solved, strict=True):
        assert episode.terminated.all() and len(episode.choice) == 16
        np.testing.assert_array_equal(policy(episode.obs).argmax(axis=1), episode.choice)


def test_a_failing_source_is_trained_again_counted_and_never_used(combo):
    (source,) = dec_options.solve([KEY], combo[1][:1], budget=300)
    assert source == (None, None, 8, 8 * 512)


def test_options_run_their_sub_policy_for_their_length_and_can_be_saved(combo, solved, tmp_path):
    found = dec_options.discover(*solved, DecOptions(preconditions=False, surprise=False))
    task = envs_jax.make("ComboGrid", size=3)[1]
    table = jax.device_get(options.tabulate(combo[0], task, found))
    assert found.lengths[0] >= 2
    for option in np.flatnonzero(found.lengths):
        network, state = jax.tree.map(lambda x, k=option: x[k], found.networks), table.start
        for _ in range(found.lengths[option]):
            state = table.next_state[state, network(table.obs[state], found.masks[option]).argmax()]
        assert table.next_state[table.start, 3 + option] == state
    options.save(tmp_path, found)
    chex.assert_trees_all_equal(options.load(tmp_path), found)


@pytest.mark.parametrize(("version", "later"), [(1, ["saved", "guard"]), (2, ["guard"])])
def test_an_older_set_and_its_sources_still_open(solved, tmp_path, version, later):
    found = dec_options.discover(*solved)
    options.save(tmp_path, found, solved[1][0])
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    for part, added in (("options", later), ("sources", ["task", "success", "num_actions"])):
        fields = {k: x for k, x in manifest[part]["fields"].items() if k not in added}
        manifest[part] |= {"version": 1, "fields": fields}
    manifest["options"]["version"] = version
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    old = options.load(tmp_path)
    chex.assert_trees_all_equal(old, found.replace(**dict.fromkeys(later)))
    assert (old.available(old.view(solved[1][0].obs[0], 0)) == (found.lengths > 0)).all()
    chex.assert_trees_all_equal(options.load_sources(tmp_path), solved[1][0])


def test_the_search_comes_near_enumeration_and_both_beat_whole_policies(solved):
    loss = {
        x: decompose(*solved, DecOptions(candidates=x, stretches=False))[1]
        for x in ("enumerate", "search", "whole")
    }
    assert loss["whole"] - loss["search"] > 0.6 * (loss["whole"] - loss["enumerate"]) > 0


def test_fixing_what_a_stretch_does_not_vary_frees_a_behaviour_from_its_place():
    # The inputs are a place and a phase. Only at place 1 does the action follow the phase.
    policy = from_arrays([[[5, 0], [1, 0]], [[0, 1], [0, 0]]], [[-5, 0], [0.5, 0]])
    tasks = [
        episodes([[place, phase] for phase in (0, 1) * 4], [0, 1] * 4) for place in (1, -1, -2)
    ]
    stuck = from_arrays([np.zeros((2, 2))] * 2, [[0, 0], [1, 0]])
    found = dec_options.discover([policy, stuck, stuck], tasks)
    assert (found.lengths.tolist()[:2], found.source[0], found.saved[0]) == ([8, 0], 0, 21)
    assert [found.view(np.float32([-7, phase]), 0).action[0] for phase in (0, 1)] == [0, 1]
    assert "reads 1 of 2 inputs" in found.describe()[0]["note"]


def test_a_64x64_policy_decomposes(combo):
    learner = PPO(policy_layers=(64, 64), learning_rate=0.001)
    sources = dec_options.solve(list(jax.random.split(KEY, 4)), combo[1], learner, 360_000)
    inputs = [x.policy for x in sources], [x.trajectories for x in sources]
    found, loss = decompose(*inputs, DecOptions(stretches=False))
    assert found.masks.shape[1] == 128
    assert loss < 0.9 * decompose(*inputs, DecOptions(candidates="whole"))[1]


def test_an_empty_selection_is_reported():
    never_right = from_arrays([np.zeros((1, 2)), np.zeros((2, 2))], [[0, 0], [1, 0]])
    with pytest.warns(UserWarning, match="the set is empty"):
        found = dec_options.discover(
            [never_right], [episodes([[0], [1], [2]], [1, 1, 1], [0, 0, 1])]
        )
    assert not found.available(found.view(np.zeros(1), 0)).any()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: random_network(0, (2, 2, 2), jax.nn.tanh), "tanh is not piecewise linear"),
        (lambda: random_network(0, (2, 2, 2), jax.nn.gelu), "not piecewise linear"),
        (lambda: random_network(0, (2, 2, 2), jax.nn.relu6), "not piecewise linear"),
        (lambda: dec_options.from_flax({"LayerNorm_0": {}}, nn.relu), "holds 'LayerNorm_0'"),
        (
            lambda: from_arrays([np.ones((2, 3)), np.ones((2, 1))], [[0] * 3, [0]]),
            "layer 1 has weights",
        ),
        (lambda: from_arrays([[[np.nan]]], [[0]]), "NaN"),
        (lambda: dec_options.neural_tree(random_network(0, (2, 17, 2))), "limited to 16"),
        (
            lambda: dec_options.discover([FIGURE_1], [episodes([[0, 0, 0]], [0])]),
            r"2 inputs.*\(3,\)",
        ),
        (lambda: dec_options.discover([FIGURE_1], [episodes([[0, 0]], [4])]), "primitive actions"),
        (lambda: dec_options.discover([FIGURE_1], []), "1 policies and 0 sets"),
        (lambda: DecOptions(candidates="enumerate").check_units(9), "too many to enumerate"),
        (lambda: fewest_decisions([[1, 0]], [2, 2]), "lengths"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
