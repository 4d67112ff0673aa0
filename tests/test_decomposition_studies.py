import json
from pathlib import Path

import jax
import numpy as np
import pytest
from runs import rows, summary

import envs_jax
from jaxskills import options, studies
from jaxskills.agents import training
from jaxskills.cli import main
from jaxskills.commands.arguments import read_arguments
from jaxskills.studies import combogrid, crossing
from jaxskills.studies.config import FIRST_TUNING_SEED, STUDIES, DecompositionConfig
from jaxskills.studies.decomposition import figures, tuning
from jaxskills.studies.decomposition.plan import make_plan

TUNED = Path(__file__).parents[1] / "jaxskills" / "studies" / "tuned"
SMALL = "crossing --settings four-rooms-1 --budget 20000".split()


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert main([*SMALL, "--seeds", "2", "--out", str(out)]) == 0
    return out


def test_a_run_leaves_its_folder(small_run):
    pictures = {"curves", "curves-decisions", "visits-four-rooms-1", "episode-four-rooms-1"}
    assert {path.stem for path in small_run.glob("*.png")} == pictures
    curves, result = rows(small_run), summary(small_run)
    table = result["statistics"]["four-rooms-1"]
    assert tuple(table) == DecompositionConfig.DEFAULT_METHODS
    assert table["dqn/flat"]["speedup"] == table["ppo/flat"]["speedup"] == 1
    assert table["ppo/dec-options"]["share_solved"] > 0
    assert all((x["solved"] == "1") == (float(x["return"]) == 1) for x in curves)
    last = {x["method"]: int(x["decisions"]) for x in curves if x["steps"] == "20000"}
    assert last["ppo/dec-options"] < 0.8 * last["ppo/flat"] == 0.8 * (20_000 // 256 * 256)
    lengths = result["sources"][1]["option_lengths"]
    path = small_run / "options" / "simple-crossing" / "dec-options" / "seed-1"
    # The control lasts as long as the options do on average, and guards end them early.
    found, tasks = options.load(path), crossing.source_tasks("simple-crossing")
    tables = [options.tabulate(crossing.world(), task, found) for task in tasks]
    ran = np.concatenate([x.outcome.length for x in tables])
    starts = np.concatenate([x.available for x in tables])
    means = [ran[starts[:, 3 + k], 3 + k].mean() for k in range(len(lengths["dec-options"]))]
    assert lengths["random-options"] == np.rint(means).tolist()
    assert lengths["neural-augmented"] == [1, 1, 1]
    assert np.trim_zeros(found.lengths.tolist()) == lengths["dec-options"]
    assert len(options.load_sources(path)["policies"]) == 3


def test_a_seed_and_a_method_do_not_depend_on_the_others(small_run, tmp_path):
    flags = "--first-seed 1 --seeds 1 --methods ppo/random-options --out".split()
    main([*SMALL, *flags, str(tmp_path)])
    expected = [
        x for x in rows(small_run) if (x["seed"], x["method"]) == ("1", "ppo/random-options")
    ]
    assert rows(tmp_path) == expected


def test_unsolved_sources_and_an_empty_selection_are_reported_and_the_run_goes_on(tmp_path, capsys):
    flags = "--source-budget 256 --seeds 1 --methods ppo/dec-options --out".split()
    assert main([*SMALL, *flags, str(tmp_path)]) == 0
    printed = capsys.readouterr().err
    assert "source task 3 is left out: 8 attempts" in printed
    assert "dec-options has no options" in printed


def test_visits_count_the_cells_inside_an_option():
    env, task = envs_jax.from_text("######\n#>..G#\n######", "minigrid")
    table = jax.device_get(options.tabulate(env, task, options.macros([[2, 2, 0]], 3)))
    visits = np.zeros((2, *table.available.shape), int)
    visits[1, table.start, [0, 3]] = 5, 2
    counts = figures.cell_visits(env, task, table, visits)
    assert counts[:, 1].tolist() == [[0] * 6, [0, 5, 2, 4, 0, 0]]


@pytest.mark.parametrize("study", [combogrid, crossing])
def test_validation_tasks_are_never_the_papers(study):
    for name in study.SETTINGS:
        paper = study.test_task(name)
        for seed in range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + 4):
            task = study.validation_task(name, seed)
            assert (task.goal != paper.goal).any() or (task.walls != paper.walls).any()


def test_the_paper_recipe():
    plan = make_plan("combogrid", DecompositionConfig(recipe="paper", ppo={"epochs": 2}))
    learners, source = plan.targets["5x5"].learners, plan.sources["5x5"]
    flat = learners["ppo/flat"]
    assert (flat.clip, flat.entropy, flat.learning_rate, flat.epochs) == (0.25, 0.1, 0.005, 2)
    assert (learners["dqn/dec-options"].tau, plan.selection.rule) == (1, "authors")
    assert (source.learner.minibatches, source.budget, source.gamma) == (4, 1_200_000, 1)


def test_the_paper_recipe_has_the_baselines_values_and_grids():
    plan = make_plan("crossing", DecompositionConfig(recipe="paper", methods=("all",)))
    learners = plan.targets["four-rooms-3"].learners
    mask, critic, dceo = (
        learners[x] for x in ("ppo/modulating-mask", "dqn/option-critic", "dqn/dceo")
    )
    assert (mask.clip, mask.entropy, mask.learning_rate) == (0.1, 0, 0.005)
    assert (critic.options, critic.learning_rate) == (3, 0.0001)
    assert (dceo.options, dceo.probability, dceo.learning_rate) == (10, 0.9, 0.0001)
    sizes = {m: len(x) for (_, m), x in tuning.points(plan, preset="paper").items()}
    assert [sizes[x] for x in ("ppo/pnn", "dqn/flat", "dqn/option-critic", "dqn/dceo")] == [
        125,
        20,
        30,
        54,
    ]


def test_a_sweep_compiles_once_records_divergence_and_can_be_loaded(small_run, tmp_path):
    flags = [*SMALL, "--methods", "ppo/flat", "--seeds", "2"]
    grid = ["--grid", "learning-rate=1e-9,0.002", "value-weight=3e38,0.5"]
    training.compiled.clear_cache()
    assert main(["sweep", *flags, *grid, "--out", str(tmp_path / "a.json")]) == 0
    assert training.compiled._cache_size() == 1
    tuned = json.loads((tmp_path / "a.json").read_text())
    points = tuned["settings"]["four-rooms-1"]["methods"]["ppo/flat"]["points"]
    assert [(x["diverged"], x["share_solved"]) for x in points] == [(2, 0), (0, 0), (2, 0), (0, 1)]
    learners = (
        make_plan("crossing", DecompositionConfig(), tmp_path / "a.json")
        .targets["four-rooms-1"]
        .learners
    )
    assert (learners["ppo/flat"].learning_rate, learners["ppo/flat"].value_weight) == (0.002, 0.5)
    assert (
        read_arguments(["crossing", "--config", str(tmp_path / "a.json")])["tuned"].name == "a.json"
    )
    with pytest.raises(ValueError, match="was tuned for crossing, not combogrid"):
        make_plan("combogrid", DecompositionConfig(), tmp_path / "a.json")


def test_an_earlier_runs_policies_give_the_same_options_without_training(
    small_run, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxskills.dec_options.sources.solve", None)
    flags = ["--seeds", "2", "--methods", "ppo/dec-options", "--source-from", str(small_run)]
    assert main([*SMALL, *flags, "--out", str(tmp_path)]) == 0
    assert rows(tmp_path) == [x for x in rows(small_run) if x["method"] == "ppo/dec-options"]
    assert summary(tmp_path)["steps"]["discovery"] == 0


def test_baselines_and_a_users_own_method_run_on_a_users_maps(tmp_path, monkeypatch):
    maps = {
        "a": "#####\n#>.G#\n#####",
        "b": "######\n#>...#\n#...G#\n######",
        "c": "######\n#v..G#\n#....#\n######",
    }
    for name, text in maps.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setitem(STUDIES, "crossing", STUDIES["crossing"]._replace(tuning_seeds=1))
    monkeypatch.setattr(crossing, "GRIDS", {"ppo": {"clip": (0.2, 0.3)}, "dqn": {}})

    def first_steps(key, sources):
        assert (
            sources.policies[1].scores_of(sources.trajectories.obs).shape[1] == sources.num_actions
        )
        return options.macros([sources.trajectories.choice[:2]], sources.num_actions)

    methods = ["ppo/pnn", "ppo/ez-greedy", "dqn/option-critic", "dqn/dceo"]
    methods += ["ppo/mine", "ppo/random-mine"]
    result = studies.run(
        "crossing",
        tmp_path / "run",
        seeds=1,
        methods=methods,
        source=[tmp_path / "a", tmp_path / "b"],
        target=tmp_path / "c",
        budget=8000,
        source_budget=30_000,
        discovery={"mine": first_steps},
        ppo={"ticks": 32},
    )
    table = result["statistics"]["c"]
    assert list(table) == methods
    assert table["ppo/mine"]["share_solved"] == table["ppo/pnn"]["share_solved"] == 1
    assert result["sources"][0]["carried"]["pnn"]["solved"] == [True, True]
    assert result["sources"][0]["option_lengths"]["random-mine"] == [2]
    # The shipped values are for other maps, so every method was tuned.
    assert list(
        json.loads((tmp_path / "run" / "tuned.json").read_text())["settings"]["c"]["methods"]
    ) == list(table)


@pytest.mark.parametrize("name", ["combogrid", "crossing"])
def test_the_shipped_values_come_from_the_shared_grids(name):
    shipped = json.loads((TUNED / f"{name}.json").read_text())
    plan = make_plan(name, DecompositionConfig(methods=("all",)))
    assert (len(shipped["seeds"]), plan.untuned) == (STUDIES[name].tuning_seeds, ())
    for setting, target in plan.targets.items():
        assert target.budget == shipped["budgets"][setting]
        for method, learner in target.learners.items():
            assert all(getattr(learner, k) in x for k, x in plan.study.GRIDS[method[:3]].items())
