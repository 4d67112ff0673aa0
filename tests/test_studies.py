import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from runs import rows, summary
from tensorboardX.proto.event_pb2 import Event

from jaxskills import options, parallel, statistics
from jaxskills.cli import main
from jaxskills.hyperparameters import PAPER_FRACOS, PAPER_LEARNER
from jaxskills.studies import metagrid, rooms
from jaxskills.studies.config import FIRST_TUNING_SEED, STUDIES, NavigationConfig
from jaxskills.studies.navigation import transfer, tuning
from jaxskills.studies.navigation.plan import make_plan
from jaxskills.studies.sweeping import Runs

ROOT = Path(__file__).parents[1]
SMALL = "metagrid --settings 14x14 --source-tasks 30 --test-tasks 30 --budget 6000".split()
TINY = [*SMALL, "--seeds", "1", "--methods", "flat"]


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert main([*SMALL, "--seeds", "2", "--out", str(out)]) == 0
    return out


def test_a_run_leaves_its_folder(small_run):
    names = [
        "checkpoints",
        "clusters-14x14.png",
        "curves.csv",
        "curves.png",
        "options",
        "summary.json",
        "tensorboard",
    ]
    assert sorted(path.name for path in small_run.iterdir()) == names
    header = (small_run / "curves.csv").read_text().splitlines()[0]
    assert header == "setting,method,seed,task,steps,decisions,return,length,solved"
    events = next((small_run / "tensorboard" / "flat").iterdir()).read_bytes()
    second = 16 + int.from_bytes(events[:8], "little")
    size = int.from_bytes(events[second : second + 8], "little")
    event = Event.FromString(events[second + 12 : second + 12 + size])
    assert (event.step, event.summary.value[0].tag) == (50, "14x14/returns")


def test_the_summary_follows_from_the_curves(small_run):
    runs = {}
    for row in rows(small_run):
        runs.setdefault(row["method"], {}).setdefault((row["seed"], row["task"]), []).append(row)
    table = summary(small_run)["statistics"]["14x14"]
    assert list(runs) == list(table) == list(NavigationConfig.DEFAULT_METHODS)
    for method, its_runs in runs.items():
        steps = []
        for curve in its_runs.values():
            steps.append(int(curve["".join(x["solved"] for x in curve).find("111")]["steps"]))
        assert len(steps) == 60
        assert table[method]["steps_to_solve"] == statistics.iqm(steps)
    assert all(x["steps"] == x["decisions"] for curve in runs["flat"].values() for x in curve)
    assert table["fracos-3"]["speedup"] > 1.5 > table["random-options"]["speedup"]
    assert table["fracos-3"]["discovery_steps"] == 30 * 12_000
    assert summary(small_run)["steps"] == {"discovery": 60 * 12_000, "learning": 360 * 6000}


def test_option_usage_adds_up(small_run):
    usage = {(x["method"], x["seed"]): x for x in summary(small_run)["option_usage"]}
    for row in usage.values():
        cut, chosen, available = (np.array(row[x]) for x in ("cut_short", "chosen", "available"))
        assert ((cut <= chosen) & (chosen <= available)).all()
    # Exactly one option of the first level can start in each state, and none is ever cut short.
    first = usage["fracos-1", 0]
    assert sum(first["available"]) == first["decisions"]
    assert sum(first["cut_short"]) == 0 < sum(usage["fracos-4", 0]["cut_short"])


def test_options_are_saved_with_their_sources(small_run):
    path = small_run / "options" / "14x14" / "fracos" / "seed-1"
    assert options.load(path).depth == 4
    sources = options.load_sources(path)
    np.testing.assert_array_equal(
        sources["tasks"]["goal"], metagrid.tasks("14x14", "source", 1, 30).goal
    )
    assert sources["rounds"][2]["trajectories"].length.max() > 2
    policies, episodes = sources["rounds"][0]["policies"], sources["rounds"][0]["trajectories"]
    np.testing.assert_array_equal(policies[episodes.episode, episodes.state], episodes.choice)


def test_a_seed_and_a_method_do_not_depend_on_the_others(small_run, tmp_path):
    methods = ["fracos-2", "flat"]
    main(
        [*SMALL, "--first-seed", "1", "--seeds", "1", "--methods", *methods, "--out", str(tmp_path)]
    )
    assert rows(tmp_path) == [
        x for x in rows(small_run) if x["seed"] == "1" and x["method"] in methods
    ]


def test_seeds_learned_side_by_side_give_the_same_curves(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "uses_threads", lambda: False)
    main([*SMALL, "--seeds", "2", "--methods", "fracos-4", "--out", str(tmp_path)])
    assert rows(tmp_path) == [x for x in rows(small_run) if x["method"] == "fracos-4"]


def test_empty_levels_are_reported_and_the_run_goes_on(tmp_path, capsys):
    assert (
        main(
            [
                *SMALL,
                "--seeds",
                "1",
                "--success-return",
                "2",
                "--alpha",
                "1",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert "seed 0: fracos level 4 is empty: no trajectory returned 2" in capsys.readouterr().err
    assert [level["options"] for level in summary(tmp_path)["levels"]] == [0] * 4
    assert {x["method"] for x in rows(tmp_path)} == set(NavigationConfig.DEFAULT_METHODS)


def test_the_rooms_script_runs_the_paper_recipe(tmp_path):
    flags = "--settings four-rooms --recipe paper --seeds 1 --methods flat fracos-1".split()
    command = [sys.executable, ROOT / "experiments" / "rooms.py", *flags]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "times fewer" in printed and "clustering" in printed
    result = summary(tmp_path / "runs" / "rooms-1")
    assert result["config"]["fracos"] == vars(PAPER_FRACOS)
    assert result["config"]["settings"]["four-rooms"]["learners"]["flat"] == vars(PAPER_LEARNER)
    assert result["levels"][0]["options"] > 0
    assert result["statistics"]["four-rooms"]["flat"]["share_solved"] >= 0.9


def test_earlier_results_are_replaced_only_when_asked_and_only_on_success(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(TINY) == main(TINY) == 0
    out = tmp_path / "runs" / "metagrid-2"
    before = rows(out)
    (out / "notes.txt").write_text("mine")
    again = [*TINY, "--first-seed", "5", "--out", str(out)]
    assert main(again) == 2
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "learn", lambda *args: (_ for _ in ()).throw(KeyboardInterrupt))
        assert main([*again, "--overwrite"]) == 130
    assert rows(out) == before
    assert main([*again, "--overwrite"]) == 0
    assert {x["seed"] for x in rows(out)} == {"5"}
    assert (out / "notes.txt").read_text() == "mine"
    assert not list(out.glob(".*"))


def test_overwriting_spares_a_folder_that_is_not_a_run(tmp_path, capsys):
    (tmp_path / "options").mkdir()
    assert main([*TINY, "--out", str(tmp_path), "--overwrite"]) == 2
    assert "not from a finished run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("maze", "invalid choice: 'maze'"),
        ("metagrid --seeds 0", "seeds must be from 1"),
        ("metagrid --seeds ten", "--seeds: invalid int value"),
        ("metagrid --first-seed -1", "first_seed must be from 0"),
        ("metagrid --methods flatt", "unknown method 'flatt'; did you mean 'flat'"),
        ("metagrid --settings 15x15", "multiple of 7, not 15"),
        ("metagrid --settings 14x21", "unknown setting '14x21'"),
        ("metagrid --settings 252x252 --test-tasks 500", "the limit is 10,000,000"),
        ("rooms --settings ten", "unknown setting 'ten'; choose from four-rooms"),
        ("rooms --source-tasks 60", "four-rooms has 60 goals"),
        ("metagrid --alpha 2", "alpha must be"),
        ("metagrid --source-epsilon nan", "epsilon must be"),
        ("metagrid --budget 0", "budget must be"),
        ("metagrid --chain-length 6", "1,296 steps; the limit"),
        ("metagrid --alpah 1", "did you mean '--alpha'"),
        ("metagrid --config absent.toml", "absent.toml"),
        ("metagrid --tuned absent.json", "absent.json"),
        ("combogrid --settings 2x2", "from 3x3 to 10x10"),
        ("combogrid --settings 7x7 --recipe paper", "no setting 7x7"),
        ("combogrid --budget 100", "PPO's first update"),
        ("combogrid --candidates enumerate --source-policy-layers 64 64", "128 hidden units"),
        ("crossing --methods dqn/random-options", "unknown method"),
        ("metagrid --methods eigenoptions", "unknown method"),
        ("crossing --dceo-probability 2", "probability must be"),
        ("rooms --zeta -1", "zeta must be"),
        ("rooms --source-from absent", "absent is not a finished run"),
        ("rooms --discovery absent.py:f", "absent.py"),
        ("rooms --discovery json:absent", "json has no function"),
        ("arcade --games pong", "unknown game 'pong'; choose from bigfish, bossfight"),
        ("arcade --settings coinrun-odd", "did you mean 'coinrun-ood'"),
        ("arcade --games ninja --settings ninja-iid", "give games or settings, not both"),
        ("arcade --steps 100", "DeepPPO's first update"),
        ("arcade --warmup-steps 8192", "below the 16,384 that 2 levels need"),
        ("arcade --methods ppg --steps 8192", "before PPG's first auxiliary phase"),
        ("arcade --hoc-options 50 50", "product is at most 1,000"),
        ("arcade --minibatches 7", "do not divide"),
        ("rooms --memory 0", "memory must be"),
        ("transfer --source a.txt", "new ones with --target"),
        ("transfer --source a.txt --target b.txt", "a.txt"),
        ("report absent", "absent is not a finished run"),
        ("inspect absent", "not a saved option set"),
        ("sweep rooms --preset paper", "gives no grid"),
        ("sweep rooms --grid alpah=1", "did you mean 'alpha'"),
        ("sweep rooms --grid alpha=0.5,7", "alpha must be from"),
        ("sweep rooms --grid actors=1;2", "cannot read 'actors=1;2'"),
        ("sweep crossing --methods dqn/flat --grid clip=0.1", "unknown hyperparameter 'clip'"),
        ("sweep crossing --grid ticks=100000", "PPO's first update"),
    ],
)
def test_bad_input_gives_one_line_before_any_compilation(
    words, cause, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax._src.compiler.compile_or_get_cached", None)
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


def test_help_does_not_load_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxskills", "metagrid", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--min-cluster-size" in done.stdout
    assert "jaxlib" not in done.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.toml",
            '\ufeffAlpha = 0.5\r\n\r\nanneal-alpha = true\r\nseeds = 7\r\nsettings = ["21x21"]',
        ),
        ("a.json", '{"alpha": 0.5, "anneal_alpha": true, "seeds": 7, "settings": "21x21"}'),
    ],
)
def test_flags_outrank_a_config_file(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    main([*TINY, "--config", str(tmp_path / name), "--out", str(tmp_path / "run")])
    config = summary(tmp_path / "run")["config"]
    learner = config["settings"]["14x14"]["learners"]["flat"]
    assert (config["seeds"], learner["alpha"], learner["anneal_alpha"]) == (1, 0.5, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("seed = 1", "did you mean 'seeds'"), ("seeds = 1.5", "invalid int"), ("seeds", "line 1")],
)
def test_bad_config_files(tmp_path, capsys, text, cause):
    (tmp_path / "a.toml").write_text(text + "\n")
    assert main(["rooms", "--config", str(tmp_path / "a.toml")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "a.toml" in line and cause in line


def test_metagrid_roles_share_no_layout():
    def layouts(role, seed):
        return {walls.tobytes() for walls in metagrid.tasks("14x14", role, seed, 1000).walls}

    validation = layouts("validation", FIRST_TUNING_SEED)
    for seed in range(10):
        source, test = layouts("source", seed), layouts("test", seed)
        assert min(map(len, (source, test, validation))) > 50
        assert not (source & test or source & validation or test & validation)


@pytest.mark.parametrize("name", rooms.SETTINGS)
def test_rooms_roles_share_no_goal(name):
    def goals(role, seed, count):
        return set(map(tuple, np.asarray(rooms.tasks(name, role, seed, count).goal)))

    validation = goals("validation", FIRST_TUNING_SEED, 100)
    for seed in range(10):
        used = goals("source", seed, 50) | goals("test", seed, 10)
        assert len(used) == 60
        assert not used & validation


def test_tuning_finds_the_better_point_and_a_study_can_load_it(tmp_path):
    methods = ("flat", "fracos-1", "fracos-4", "random-options")
    config = NavigationConfig(
        1, 0, methods, ("14x14",), source_tasks=30, test_tasks=30, budget=6000
    )
    plan = make_plan("metagrid", config)
    tuned = tuning.tune(plan, tuning.points(plan, {"alpha": (0.01, 1.0), "epsilon": (0.0, 0.9)}))
    assert tuned["seeds"] == [FIRST_TUNING_SEED]
    (tmp_path / "tuned.json").write_text(json.dumps(tuned))
    target = make_plan("metagrid", config, tmp_path / "tuned.json").targets["14x14"]
    assert (target.learners["flat"].alpha, target.learners["flat"].epsilon) == (1, 0)
    assert target.headline_depth == 4


def test_tuning_takes_a_slower_point_for_shorter_final_paths():
    def cost(steps, solved, detour):
        return tuning._cost(Runs(*(np.full(4, x) for x in (steps, solved, False)), detour=[detour]))

    assert cost(200, True, 1.004) < cost(300, True, 1) < cost(100, True, 1.1) < cost(50, False, 1)


@pytest.mark.parametrize("study", ["metagrid", "rooms"])
def test_the_shipped_values_come_from_the_shared_grid(study):
    shipped = json.loads((ROOT / "jaxskills" / "studies" / "tuned" / f"{study}.json").read_text())
    plan = make_plan(study, STUDIES[study].config(methods=("all",)))
    assert (len(shipped["seeds"]), plan.untuned) == (STUDIES[study].tuning_seeds, ())
    for name, target in plan.targets.items():
        assert target.budget == shipped["settings"][name]["budget"]
        for learner in target.learners.values():
            assert all(getattr(learner, field) in values for field, values in tuning.GRID.items())
