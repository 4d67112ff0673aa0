"""Users' trajectories and policies, and discovery from them."""

import json
import warnings

import chex
import gymnasium
import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import CORRIDOR, KEY, RIGHT, random_hierarchy

import envs_jax
from jaxskills import datasets, dec_options, fracos, options
from jaxskills.agents.networks import MLP
from jaxskills.cli import main
from jaxskills.dec_options import evidence
from jaxskills.fracos import clusters, levels
from jaxskills.fracos.parsing import parse
from jaxskills.options import tabulate

CLEAN = """episode,action,obs_0,obs_1,reward,success
a,0,0.5,1,0,0
a,1,1.5,2,1,1
b,2,-2.25,3,0,0
"""


def read(tmp_path, text, name="steps.csv", **flags):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return datasets.read(tmp_path / name, **flags)


def test_a_clean_csv(tmp_path):
    found = read(tmp_path, CLEAN)
    assert found.obs.tolist() == [[0.5, 1], [1.5, 2], [-2.25, 3]]
    assert (found.episode.tolist(), found.choice.tolist()) == ([0, 0, 1], [0, 1, 2])
    assert (found.returns.tolist(), found.success.tolist()) == ([1, 0], [True, False])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n,,,,,\n"),
        CLEAN.upper().replace(",", " , "),
        CLEAN.replace(",", "\t").replace("\n", "\t\n"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "My agent, second run\n\n" + CLEAN.replace("-", "\N{MINUS SIGN}"),
        'Obs 1,Success,"Reward",obs[0],Actions,Episode ID\n'
        "1,,0,.5,0.0,a\n2,TRUE,1,15e-1,1,A\n3,no,0,-2.25,2,b",
        ",step,episode,action,s1,s2,reward,success\n"
        "0,1,7,1,1.5,2,1,1\n1,0,3,2,-2.25,3,0,0\n2,0,7,0,0.5,1,0,0",
    ],
)
def test_a_csv_as_people_save_it_gives_the_clean_result(tmp_path, text):
    chex.assert_trees_all_equal(read(tmp_path, text), read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "b,1,2\n", "line 5 has 3 cells, but the header has 6"),
        (CLEAN + "b,1,2,3,4,0,9\n", "line 5 has 7 cells"),
        (CLEAN.replace("1.5", "NaN"), "line 3: obs is nan"),
        (CLEAN.replace("1.5", "1e99"), "line 3: obs is inf"),
        (CLEAN.replace("1.5", ""), "line 3: obs_0 is empty"),
        (CLEAN.replace("1.5", "x"), "line 3: obs_0 is 'x'"),
        (CLEAN.replace("b,2", "\n\nb,3"), "line 6: action is 3, but actions run from 0 to 2"),
        (CLEAN.replace("b,2", "b,0.5"), "line 4: action is 0.5"),
        (CLEAN.replace("b,2", ",2"), "line 4: episode is empty"),
        (CLEAN.replace("b,2", 'b,"2'), "line 4: unexpected end of data"),
        (CLEAN.replace("1,1\n", "1,2\n"), "line 3: success is 2"),
        (CLEAN.replace("episode", "run"), "names the columns episode and action"),
        (CLEAN.replace("obs_1", "obs_0"), "'obs_0' twice"),
        (CLEAN.replace("obs_1", "obs_2"), "skip the number 1"),
        (CLEAN.replace("obs_0,obs_1", "y,x"), "--obs-columns y x"),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), "line 3 .* comma .* line 2 a point"),
        ("episode;action;x\n1;0;1,234\n", "decimals or thousands"),
        ("episode,step,action,x\n1,0,0,1\n1,0,0,2\n", "lines 2 and 3 are the same step"),
        (CLEAN.splitlines()[0], "there are no steps"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_csv_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"steps.csv.*{cause}"):
        read(tmp_path, text, num_actions=3)


def test_named_columns_shapes_and_ignored_columns(tmp_path):
    found = read(
        tmp_path, CLEAN.replace("obs_0,obs_1", "y,x"), obs_columns=["X", "y"], obs_shape=(2, 1)
    )
    assert found.obs[0].tolist() == [[1], [0.5]]
    with pytest.warns(UserWarning, match="ignored the columns speed"):
        read(tmp_path, CLEAN.replace("reward", "speed"))


def test_a_header_wider_than_one_cell_may_be(tmp_path):
    header = ";".join(["episode", "action", *(f"obs_{i}" for i in range(20_000))])
    assert read(tmp_path, f"{header}\n" + "0;" * 20_002).obs.shape == (1, 20_000)


def test_a_huge_csv_is_refused_from_its_first_rows(tmp_path):
    with (tmp_path / "big.csv").open("w") as file:
        file.write("episode,action,x\n" + "1,0,0\n" * 2000)
        file.truncate(10**9)
    with pytest.raises(ValueError, match="the limits are 2,000,000 steps"):
        datasets.read(tmp_path / "big.csv")


def test_episodes_may_interleave_and_tasks_may_reuse_labels():
    found = datasets.from_arrays(
        range(5), [0] * 5, [7, 3, 7, 7, 3], task=list("aaaba"), reward=[1, 5, 1, -9, 0]
    )
    assert (found.obs.ravel().tolist(), found.episode.tolist()) == (
        [0, 2, 1, 4, 3],
        [0, 0, 1, 1, 2],
    )
    assert (found.task.tolist(), found.success.tolist()) == ([0, 0, 1], [False, True, True])
    both = datasets.concatenate([found, found.only(np.array([False, True, False]))])
    assert (both.task.tolist(), both.episode.tolist()[-3:]) == ([0, 0, 1, 2], [2, 3, 3])


def test_npz_files(tmp_path):
    path, arrays = (
        tmp_path / "a.npz",
        {"observations": np.eye(3), "actions": [0, 1, 1], "episode": [0, 0, 1]},
    )
    np.savez(path, **arrays)
    assert datasets.read(path).success.tolist() == [True, True]
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"a\.npz: it is cut short"):
        datasets.read(path)
    for change, cause in (
        ({"observations": np.eye(4)}, "obs has 4 rows and action has 3, so row 3"),
        ({"actions": np.ones((3, 2))}, "discrete actions"),
        ({"episode": np.array([{}] * 3)}, "never unpickled"),
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(ValueError, match=cause):
            datasets.read(path)


def test_a_minari_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("FrozenLake-v1", is_slippery=False))
    for actions in ([1, 1, 2, 2, 1, 2], [2, 1]):
        env.reset(seed=0)
        for action in actions:
            env.step(action)
    with warnings.catch_warnings(action="ignore"):
        env.create_dataset("lake-v0")
    found = datasets.read(tmp_path / "lake-v0")
    assert found.obs.argmax(axis=1).tolist() == [0, 4, 8, 9, 10, 14, 0, 1]
    assert (found.success.tolist(), found.num_actions) == ([True, False], 4)
    metadata = tmp_path / "lake-v0" / "data" / "metadata.json"
    metadata.write_text(json.dumps({"env_spec": json.loads(metadata.read_text())["env_spec"]}))
    with pytest.raises(ValueError, match="lacks the spaces"):
        datasets.read(tmp_path / "lake-v0")


def test_recording_keeps_whole_episodes_across_rollouts():
    env, params = envs_jax.from_text(CORRIDOR, max_steps=300)
    right = datasets.record(KEY, env, params, lambda obs: np.eye(4)[RIGHT], 35)
    assert (right.state.reshape(35, 4) == range(4)).all() and right.terminated.all()
    np.testing.assert_allclose(right.returns, 0.997, rtol=1e-6)
    stuck = datasets.record(KEY, env, params, lambda obs: np.eye(4)[0], 2)
    assert np.bincount(stuck.episode).tolist() == [300, 300] and not stuck.terminated.any()


def fewest(actions, macros):
    fits = [len(x) for x in macros if actions[: len(x)] == x]
    return 1 + min(fewest(actions[n:], macros) for n in (1, *fits)) if actions else 0


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=8), min_size=1, max_size=3))
def test_parsing_takes_the_fewest_decisions_and_the_same_actions(episodes):
    macros, actions = [[0, 1], [1, 1, 0], [1, 0, 0, 1]], np.concatenate(episodes)
    labels = np.repeat(range(len(episodes)), list(map(len, episodes)))
    parsed = parse(options.macros(macros, 2), datasets.from_arrays(actions, actions, labels))
    taken = [[[0], [1], *macros][c][:n] for c, n in zip(parsed.choice, parsed.length, strict=True)]
    assert np.concatenate(taken).tolist() == actions.tolist()
    assert np.bincount(parsed.episode, parsed.length).tolist() == list(map(len, episodes))
    for count, episode in zip(np.bincount(parsed.episode), episodes, strict=True):
        # An option may also be cut off by the episode's end.
        endings = [[]] + [x[n:] for x in macros for n in range(1, len(x)) if episode[-n:] == x[:n]]
        assert count == min(fewest(episode + ending, macros) for ending in endings)


def cycle(episodes, scale=(1.0, 1.0), seed=0):
    """Each place on a ring of 8 has its action. The second feature is noise."""
    rng = np.random.default_rng(seed)
    place = np.tile(np.arange(32) % 8, episodes)
    obs = np.column_stack([place + rng.normal(0, 0.02, len(place)), rng.normal(size=len(place))])
    return datasets.from_arrays(
        obs * scale, np.array([0, 0, 1, 0, 2, 2, 1, 1])[place], np.arange(len(place)) // 32
    )


@pytest.mark.parametrize("scale", [(1, 1), (1e-6, 1e6)])
def test_levels_from_trajectories_alone_double_in_length_at_any_scale(scale):
    found = fracos.discover_from(cycle(20, scale), depth=3)
    real = np.asarray(found.fractures) > 0
    assert [set(np.asarray(x)[r]) for x, r in zip(found.mean_length, real, strict=True)] == [
        {2},
        {4},
        {8},
    ]
    fresh = cycle(1, scale, seed=1)
    assert parse(found, fresh).length.tolist() == [8] * 4


def test_beyond_the_sample_every_fracture_still_gets_its_cluster(monkeypatch):
    monkeypatch.setattr(clusters, "MAX_CLUSTERED", 400)
    monkeypatch.setattr(levels, "MAX_REMEMBERED", 200)
    level = levels.find_level(cycle(100), None, fracos.Fracos())
    assert sorted(level.fractures[:8]) == [300] + [400] * 7
    assert level.initiation.size <= 200


def test_dec_options_samples_successful_pieces_of_long_data():
    steps = np.arange(100_000)
    data = datasets.from_arrays(steps, steps % 2, steps // 500, success=steps >= 50_000)
    found = evidence.gather([dec_options.from_arrays([np.ones((1, 2))], [[0, 0]])], [data])
    assert found.actions.size <= evidence.MAX_STEPS
    assert found.obs[found.actions >= 0].min() == 50_000 and found.obs.max() == 99_999


W0, W1, W2 = (np.random.default_rng(0).normal(size=x).astype("f") for x in ((2, 4), (4, 4), (4, 3)))
B0, B1, B2 = W0[0], W1[0], W2[0]
NETWORK = dec_options.from_arrays([W0, W1, W2], [B0, B1, B2])
TORCH = {
    "action_net.weight": W2.T, "action_net.bias": B2,
    "mlp.policy_net.10.weight": W1.T, "mlp.policy_net.10.bias": B1,
    "mlp.policy_net.2.weight": W0.T, "mlp.policy_net.2.bias": B0,
    "mlp.value_net.0.weight": W0.T, "value_net.weight": W1[:1],
}  # fmt: skip


@pytest.mark.parametrize(
    "arrays",
    [
        TORCH,
        {"W2": W2, "b2": B2, "W0": W0, "b0": B0, "W1": W1, "b1": B1},
        {
            f"params/Dense_{i}/{k}": x
            for i, pair in enumerate([(W0, B0), (W1, B1), (W2, B2)])
            for k, x in zip(("kernel", "bias"), pair, strict=True)
        },
    ],
)
def test_weight_files(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    safetensors.numpy.save_file(
        {k: np.ascontiguousarray(x) for k, x in arrays.items()}, tmp_path / "a.safetensors"
    )
    for name in ("a.npz", "a.safetensors"):
        chex.assert_trees_all_equal(dec_options.read_policy(tmp_path / name), NETWORK)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"w0": W1, "b0": B1}, "either way round"),
        ({"a.0.weight": W1, "b.0.weight": W1}, "order of the layers is not clear"),
        ({"0.weight": W1, "1.weight": B1}, "no matrix of weights"),
        ({"0.weight": W1, "norm.running_mean": B1}, "'norm.running_mean' is neither"),
        ({"0.weight": W0, "1.weight": W2, "0.bias": B2}, "layer 0 has weights"),
    ],
)
def test_unclear_weights_are_refused(arrays, cause):
    with pytest.raises(ValueError, match=cause):
        dec_options.from_named_arrays(arrays)


def test_stable_baselines_policies():
    sb3, torch = pytest.importorskip("stable_baselines3"), pytest.importorskip("torch")
    obs = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    leaky = {"activation_fn": torch.nn.LeakyReLU}
    for model in (
        sb3.PPO("MlpPolicy", "CartPole-v1", policy_kwargs=leaky, seed=0),
        sb3.DQN("MlpPolicy", "CartPole-v1", seed=0),
    ):
        ours = dec_options.from_stable_baselines(model)(obs).argmax(axis=1)
        assert ours.tolist() == model.predict(obs, deterministic=True)[0].tolist()
    with pytest.raises(ValueError, match="Tanh is not piecewise linear"):
        dec_options.from_stable_baselines(sb3.PPO("MlpPolicy", "CartPole-v1"))


def save_steps(path, data):
    np.savez(path, obs=data.obs, action=data.choice, episode=data.episode)


def test_the_discover_and_inspect_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_steps("ring.npz", cycle(20))
    assert main(["discover", "ring.npz", "--actions", "5"]) == 0
    chex.assert_trees_all_equal(
        options.load("options"), fracos.discover_from(cycle(20), num_actions=5)
    )
    assert "640 steps in 20 episodes, of which 20 succeeded" in capsys.readouterr().out
    assert main(["inspect", "options"]) == 0
    rows = {
        line.split()[0]: line.split()[1:]
        for line in capsys.readouterr().out.splitlines()
        if "#" in line
    }
    assert (rows["#0"][:2], rows["#0"][3], rows["#40"][:2]) == (["1", "2"], "12.5%", ["3", "8"])
    assert rows["#40"][4].startswith("#2")
    assert (
        main(["discover", "ring.npz"]) == main(["inspect", "options", "--world", "FourRooms"]) == 2
    )
    errors = capsys.readouterr().err
    assert "pass --overwrite" in errors and "for 5 actions, but FourRooms has 4" in errors


class Dice(options.Primitives):
    deterministic = False


def test_inspect_takes_any_sources_and_refuses_a_set_without_a_table(tmp_path, monkeypatch, capsys):
    found = random_hierarchy(0)
    for number, sources in enumerate([{"obs": np.ones((5, 2))}, {"trajectories": ["a.csv"]}]):
        options.save(tmp_path / str(number), found, sources)
        assert main(["inspect", str(tmp_path / str(number))]) == 0
    monkeypatch.setattr(options, "load", lambda path: Dice(4))
    assert main(["inspect", "dice", "--world", "FourRooms"]) == 2
    assert "Dice is random" in capsys.readouterr().err


def test_the_discover_command_with_policies(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    obs = np.random.default_rng(0).normal(size=(80, 2)).astype(np.float32)
    save_steps("a.npz", datasets.from_arrays(obs, NETWORK(obs).argmax(axis=1), np.arange(80) // 40))
    np.savez("p.npz", **TORCH)
    assert main("discover a.npz a.npz --policies p.npz p.npz --max-length 5".split()) == 0
    assert "p.npz takes 100% of" in capsys.readouterr().out
    found = options.load("options")
    assert (found.lengths[0], found.saved[0]) == (5, 160 - 32)
    for words, cause in (
        ("a.npz --policies p.npz p.npz", "2 policies and 1 tasks"),
        ("a.npz --policies p.npz --depth 2", "--depth does not go with --policies"),
        ("a.npz --max-length 3", "--max-length needs --policies"),
        ("a.npz --success-return 1", "no rewards"),
        ("a.npz --policies a.npz", "a.npz: 'obs' is neither"),
        ("a.npz --policies options/manifest.json", "hold pickles"),
        ("b.csv", "b.csv"),
    ):
        assert main(["discover", *words.split(), "--out", "other"]) == 2
        assert cause in capsys.readouterr().err


def test_flax_parameters_run_as_options():
    env, params = envs_jax.from_text(CORRIDOR)
    variables = jax.tree.map(np.array, MLP((3,), 4).init(KEY, np.zeros(51)))
    variables["params"]["Dense_1"]["bias"][RIGHT] = 99
    policy = dec_options.from_flax(variables)
    found = dec_options.discover([policy], [datasets.record(KEY, env, params, policy, 2)])
    assert tabulate(env, params, found).outcome.terminated[0, 4]
