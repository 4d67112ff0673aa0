"""Studies on users' maps and methods, the baselines in them, and what is made of finished runs."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import rows, summary

from envs_jax import layouts
from jaxskills import comparison, options, results, statistics
from jaxskills.cli import main
from jaxskills.hyperparameters import QLearning
from jaxskills.names import family_of, learner_of
from jaxskills.studies import own_maps, sweeping
from jaxskills.studies.config import STUDIES, MapsConfig
from jaxskills.studies.navigation import tuning
from jaxskills.studies.navigation.maps import Maps
from jaxskills.studies.navigation.plan import make_plan

SMALL = "#########\n#S..#...#\n#.......#\n#...#..G#\n#########\n"
LARGE = layouts.shipped("four_rooms").replace(".", "S", 1)[::-1].replace(".", "G", 1)[::-1]
OWN = """
from jaxskills import options

def straight_on(key, sources):
    assert sources.trajectories.success.all() and len(sources.policies) == 100
    sources.trajectories.choice[:] = 0  # which must not reach the other methods
    return options.macros([[1] * 3, [3] * 3], sources.num_actions)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with maps, a discovery function and a finished run, as the working directory."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "small.txt").write_bytes(
        ("\ufeff" + SMALL.lower().replace("\n", "  \r\n\r\n")).encode()
    )
    for name, text in (("=Large $map.txt", LARGE), ("own.py", OWN)):
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main([*TRANSFER, "--out", "first"]) == 0
        yield folder


TRANSFER = ["transfer", "--source", "small.txt", "=Large $map.txt", "--target", "=Large $map.txt"]
TRANSFER += "--seeds 2 --methods flat fracos-2".split()


def test_a_study_on_maps_of_mixed_sizes(home):
    table = summary(home / "first")["statistics"]["large-map"]
    assert table["flat"]["final_length"] == 20
    assert table["fracos-2"]["speedup"] > 1.5


def test_no_goal_has_two_roles_on_a_map_that_is_both_source_and_target(home):
    maps = Maps(MapsConfig(source="=Large $map.txt", target="=Large $map.txt", test_tasks=5))
    goals = [
        set(map(tuple, maps.tasks("large-map", role, 3, count).goal))
        for role, count in (("test", 5), ("validation", 200), ("source", 200))
    ]
    assert (11, 11) in goals[0] and len(goals[0]) == 5
    assert len(set.union(*goals)) == sum(map(len, goals)) == LARGE.count(".") + 1


def test_files_of_one_name_become_distinct_settings():
    names = own_maps.setting_names(
        [Path("a/Map.txt"), Path("b/map.txt"), Path("source-maps"), Path("+")]
    )
    assert names == ["map", "map-2", "source-maps-3", "map-4"]


def test_a_bad_map_names_its_file_and_line(home, capsys):
    Path("bad.txt").write_text(SMALL.replace("#.......#", "#...x...#"))
    assert main(["transfer", "--source", "small.txt", "--target", "bad.txt"]) == 2
    assert "bad.txt: line 3 of the map has the unknown character 'X'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "passes"), [([], 0), (["--options-per-level", "5"], 0), (["--relearn"], 1)]
)
def test_source_from_repeats_only_the_passes_that_would_differ(home, tmp_path, flags, passes):
    reused, whole = tmp_path / "a", tmp_path / "b" if flags else home / "first"
    assert main([*TRANSFER, *flags, "--source-from", "first", "--out", str(reused)]) == 0
    assert not flags or main([*TRANSFER, *flags, "--out", str(whole)]) == 0
    assert rows(reused) == rows(whole)
    first, again, alone = (
        summary(x)["steps"]["discovery"] for x in (home / "first", reused, whole)
    )
    assert (again, alone) == (passes * first, (passes + 1) * first)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--seeds 3", "no source policies of source-maps for seed 2"),
        ("--source small.txt", "digest of the source tasks"),
        ("--source-budget 99", "no other --source- flag"),
        ("--max-steps 99", "time limit 500"),
    ],
)
def test_source_from_refuses_a_run_that_does_not_fit(home, capsys, flags, cause):
    assert main([*TRANSFER, "--source-from", "first", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_a_users_discovery_gets_the_sources_the_tuning_and_a_control(home, tmp_path, monkeypatch):
    monkeypatch.setattr(
        tuning, "GRID", {"alpha": (0.001, 1.0), "epsilon": (0.0,), "initial_q": (1e-4,)}
    )
    monkeypatch.setitem(STUDIES, "transfer", STUDIES["transfer"]._replace(tuning_seeds=1))
    flags = [*TRANSFER, "--discovery", "own.py:straight_on"]
    assert main([*flags, "--out", str(tmp_path / "a")]) == 0
    result = summary(tmp_path / "a")
    assert result["config"]["methods"] == ["flat", "fracos-2", "straight-on", "random-straight-on"]
    assert result["statistics"]["large-map"]["straight-on"]["share_solved"] == 1
    saved = tmp_path / "a" / "options" / "source-maps"
    assert options.load(saved / "random-straight-on" / "seed-0").lengths.tolist() == [3, 3]
    first_round = options.load_sources(saved / "fracos" / "seed-0")["rounds"][0]
    assert first_round["trajectories"].choice.any()
    monkeypatch.setattr(tuning, "tune", None)
    flags += ["--tuned", str(tmp_path / "a" / "tuned.json")]
    assert main([*flags, "--out", str(tmp_path / "b")]) == 0
    assert rows(tmp_path / "a") == rows(tmp_path / "b")


def test_every_method_of_rooms_solves_four_rooms(tmp_path):
    flags = "rooms --settings four-rooms --seeds 1 --methods all --out".split()
    assert main([*flags, str(tmp_path)]) == 0
    table = summary(tmp_path)["statistics"]["four-rooms"]
    assert tuple(table) == STUDIES["rooms"].config.METHODS
    assert min(row["share_solved"] for row in table.values()) >= 0.5
    assert (
        options.load(tmp_path / "options" / "four-rooms" / "eigenoptions" / "seed-0").num_options
        == 16
    )


def test_the_manuals_table_of_methods_is_true():
    text = (Path(__file__).parents[1] / "docs" / "baselines.md").read_text("utf-8")
    header, _, *lines = (
        re.search(r"^\| Method \|.*?\n\n", text, re.S | re.M)[0].strip().splitlines()
    )
    columns = [re.findall(r"`(.*?)`", cell) for cell in header.split("|")[2:-1]]
    listed = set()
    for line in lines:
        names, *cells = line.split("|")[1:-1]
        for names_of_studies, cell in zip(columns, cells, strict=True):
            for bold, learner in re.findall(r"(\*\*)?(Q|PPO|DQN)", cell):
                listed |= {
                    (s, m, learner.lower(), bool(bold))
                    for s in names_of_studies
                    for m in re.findall(r"`(.*?)`", names)
                }
    assert listed == {
        (
            study,
            re.sub(r"\d$", "N", family_of(x)),
            "ppo" if study == "arcade" else learner_of(x),
            x in listing.config.DEFAULT_METHODS,
        )
        for study, listing in STUDIES.items()
        for x in listing.config.METHODS
    }


@pytest.mark.parametrize(("halving", "runs"), [(False, [8] * 4), (True, [8, 4, 2, 2])])
def test_a_race_finds_the_best_point_that_does_not_diverge(halving, runs):
    def attempt(seeds, alive):
        for point in alive["s", "m"] * len(seeds):
            yield ("s", "m"), point, sweeping.Runs([point.actors % 4], [True], [point.actors == 4])

    points = {
        ("s", "m"): sweeping.grid_points(QLearning(), {"actors": (1, 2, 3, 4), "clip": (0, 1)})
    }
    plan = make_plan("rooms", STUDIES["rooms"].config(seeds=8))
    best = sweeping.race(plan, points, attempt, lambda x: x.steps.mean(), halving)["s", "m"]
    assert (best["learner"]["actors"], [x["runs"] for x in best["points"]]) == (1, runs)


def test_a_report_recomputes_the_table_and_labels_runs_by_what_differs(home, tmp_path, capsys):
    assert main([*TRANSFER, "--alpha", "0.5", "--source-from", "first", "--out", "second"]) == 0
    found = comparison.compare([Path("first"), Path("second")]).statistics["large-map"]
    assert list(found) == [
        f"{m} (alpha={x})" for x in ("default", 0.5) for m in ("flat", "fracos-2")
    ]
    for name, value in summary(home / "second")["statistics"]["large-map"]["fracos-2"].items():
        assert found["fracos-2 (alpha=0.5)"][name] == pytest.approx(value, abs=1e-4)
    shutil.copytree("first", odd := r"[b]50%_$\bad{$")
    capsys.readouterr()
    assert main(["report", "first", odd, "--methods", "flat", "--out", str(tmp_path)]) == 0
    assert f"flat ({odd})" in capsys.readouterr().out
    assert (
        r"flat ({[}b{]}50\%\_\$\textbackslash{}bad\{\$) &" in (tmp_path / "table.tex").read_text()
    )
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert main(["report", "first", "--out", str(tmp_path)]) == 2


@pytest.mark.parametrize("lost", [5, 200])
def test_a_run_that_is_cut_short_is_refused(home, tmp_path, lost):
    shutil.copytree("first", tmp_path / "run")
    lines = (tmp_path / "run" / "curves.csv").read_text()
    (tmp_path / "run" / "curves.csv").write_text(
        lines[:-lost] if lost < 9 else lines[: lines.rindex("\n", 0, -lost) + 1]
    )
    with pytest.raises(ValueError, match=r"curves\.csv.* cut short"):
        results.read_curves(tmp_path / "run")


def test_overall_takes_settings_as_strata():
    def curves(*first_solved):
        steps = np.array([10, 20, 40, 80, 160, 320])
        return statistics.Curves(
            steps, None, None, None, steps >= np.reshape(first_solved, (-1, 1, 1))
        )

    row = statistics.overall([(curves(10, 10), curves(20, 20)), (curves(20, 20), curves(80, 80))])
    assert row == {"speedup": 3, "speedup_interval": [3, 3], "probability_of_beating_flat": 1}


def test_inspect_draws_a_set_and_films_an_episode(home, capsys):
    flags = "--map small.txt --out set.png --gif episode.gif".split()
    command = ["inspect", "first/options/source-maps/fracos/seed-0", *flags]
    assert main(command) == 0
    assert "An episode that ends the task" in capsys.readouterr().out
    with Image.open("episode.gif") as gif, Image.open("set.png") as picture:
        assert gif.n_frames == 9
        assert (np.array(picture.convert("RGB")) == (0x5B, 0xC9, 0x8C)).all(axis=-1).any()
    assert main(command) == 2


def test_the_analyses(tmp_path):
    pytest.importorskip("umap")
    flags = "analyse umap clusters usefulness clusterers --worlds nine-rooms --out".split()
    assert main([*flags, str(tmp_path)]) == 0
    numbers = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert len(list(tmp_path.glob("*.png"))) == 6
    assert (
        numbers["umap"]["nine-rooms"]["trained"]["return"]
        > 0.9
        > numbers["umap"]["nine-rooms"]["random"]["return"]
    )
    assert numbers["clusterers"]["KMeans, n_clusters=20"]["clusters"] == 20
    assert numbers["usefulness"]["top_eight_shared_with_equal_weights"]["A=1, B=1, C=1"] == 8
