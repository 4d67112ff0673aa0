import csv
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import envs_jax
from jaxskills import options
from jaxskills.cli import main
from jaxskills.studies import combogrid, crossing
from jaxskills.studies.config import FIRST_TUNING_SEED, DecompositionConfig
from jaxskills.studies.decomposition import figures, tuning
from jaxskills.studies.decomposition.plan import make_plan

TUNED = Path(__file__).parents[1] / "jaxskills" / "studies" / "tuned"
SMALL = "crossing --settings four-rooms-1 --budget 20000".split()


def read(folder):
    with (folder / "curves.csv").open(newline="") as file:
        return list(csv.DictReader(file)), json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert main([*SMALL, "--seeds", "2", "--out", str(out)]) == 0
    return out


def test_a_run_leaves_its_folder(small_run):
    pictures = {"curves", "curves-decisions", "visits-four-rooms-1", "episode-four-rooms-1"}
    assert {path.stem for path in small_run.glob("*.png")} == pictures
    rows, summary = read(small_run)
    table = summary["statistics"]["four-rooms-1"]
    assert tuple(table) == DecompositionConfig.DEFAULT_METHODS
    assert table["dqn/flat"]["speedup"] == table["ppo/flat"]["speedup"] == 1
    assert table["ppo/dec-options"]["share_solved"] > 0
    assert all((x["solved"] == "1") == (float(x["return"]) == 1) for x in rows)
    last = {x["method"]: int(x["decisions"]) for x in rows if x["steps"] == "20000"}
    assert last["ppo/dec-options"] < 0.8 * last["ppo/flat"] == 0.8 * (20_000 // 256 * 256)
    lengths = summary["sources"][1]["option_lengths"]
    assert lengths["random-options"] == lengths["dec-options"]
    assert lengths["neural-augmented"] == [1, 1, 1]
    path = small_run / "options" / "simple-crossing" / "dec-options" / "seed-1"
    assert np.trim_zeros(options.load(path).lengths.tolist()) == lengths["dec-options"]
    assert len(options.load_sources(path)["policies"]) == 3


def test_a_seed_and_a_method_do_not_depend_on_the_others(small_run, tmp_path):
    flags = "--first-seed 1 --seeds 1 --methods ppo/random-options --out".split()
    main([*SMALL, *flags, str(tmp_path)])
    expected = [
        x for x in read(small_run)[0] if (x["seed"], x["method"]) == ("1", "ppo/random-options")
    ]
    assert read(tmp_path)[0] == expected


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


def test_tuning_finds_the_better_point_and_a_study_can_load_it(tmp_path):
    config = DecompositionConfig(2, 0, ("ppo/flat",), ("four-rooms-1",))
    tuned = tuning.tune(
        make_plan("crossing", config), {"ppo": {"learning_rate": (1e-9, 0.002)}, "dqn": {}}
    )
    (tmp_path / "tuned.json").write_text(json.dumps(tuned))
    plan = make_plan("crossing", config, tmp_path / "tuned.json")
    assert plan.targets["four-rooms-1"].learners["ppo/flat"].learning_rate == 0.002


@pytest.mark.parametrize(("name", "study"), [("combogrid", combogrid), ("crossing", crossing)])
def test_the_shipped_values_come_from_the_shared_grids(name, study):
    shipped = json.loads((TUNED / f"{name}.json").read_text())
    assert shipped["grids"] == json.loads(json.dumps(study.GRIDS))
    for setting, target in make_plan(name, DecompositionConfig(methods=("all",))).targets.items():
        assert target.budget == shipped["budgets"][setting]
        for method, learner in target.learners.items():
            assert all(
                getattr(learner, k) in values for k, values in study.GRIDS[method[:3]].items()
            )
