"""The bridge and the arcade study, on the real games."""

import json
import sys

import numpy as np
import pytest
from PIL import Image
from runs import rows, summary

from envs_jax import procgen
from jaxskills import hardware, options, results
from jaxskills.cli import main
from jaxskills.studies.arcade import estimate, methods, tuning
from jaxskills.studies.arcade.plan import make_plan
from jaxskills.studies.config import ArcadeConfig

pytest.importorskip("envpool")

TINY = "--games dodgeball --actors 8 --ticks 32 --minibatches 4 --episodes 8 --steps 768".split()
TINY += "--warmup-steps 8192 --min-episodes 1 --fitting-steps 20 --options-per-level 5".split()


def random_steps(batch, count):
    rng, slots = np.random.default_rng(0), len(batch.reset())
    return (batch.step(rng.integers(15, size=slots)) for _ in range(count))


@pytest.mark.parametrize("game", procgen.GAMES)
def test_every_game_gives_frames_that_move(game):
    first, *_, last = random_steps(procgen.world(game)(0, 2), 20)
    assert (last.obs.dtype, last.obs.shape) == (np.uint8, (2, 64, 64, 3))
    assert (first.obs != last.obs).any()


def test_the_bridge_is_envpool_without_the_steps_that_only_reset():
    ours, theirs = (procgen.world("dodgeball")(3, 1) for _ in range(2))
    assert (ours.reset() == theirs.pool.reset()[0]).all()
    ends = 0
    for action in np.random.default_rng(0).integers(15, size=(600, 1)):
        step, (obs, reward, terminated, truncated, _) = ours.step(action), theirs.pool.step(action)
        if terminated or truncated:
            ends, obs = ends + 1, theirs.pool.step(action)[0]
        assert (step.obs == obs).all()
        assert (step.reward, step.terminated, step.truncated) == (reward, terminated, truncated)
    assert ends > 3


def test_a_time_out_is_truncated_and_keeps_its_last_frame():
    batch = procgen.world("maze")(0, 2)
    first, stay = batch.reset(), np.array([4, 4])
    *earlier, last = (batch.step(stay) for _ in range(500))
    assert not any(x.truncated.any() or x.terminated.any() for x in earlier)
    assert last.truncated.all() and not last.terminated.any()
    assert (last.final_obs == first).all() and (last.obs != first).any()


def test_a_slot_that_is_not_active_waits():
    ours, theirs = (procgen.world("bigfish")(0, 3) for _ in range(2))
    ours.reset(), theirs.reset()
    actions, some = np.array([1, 7, 5]), np.array([True, False, True])
    expected, first, second = (
        theirs.step(actions),
        ours.step(actions, some),
        ours.step(actions, ~some),
    )
    assert (np.where(some[:, None, None, None], first.obs, second.obs) == expected.obs).all()


def test_the_sets_of_levels_are_disjoint_and_seeds_differ():
    def seen(levels, seed):
        batch = procgen.world("dodgeball", levels)(seed, 16)
        return np.array([batch.level.copy() for _ in random_steps(batch, 100)])

    train, validation, test = (seen(x, 0) for x in procgen.LEVELS)
    assert len(np.unique(train)) > 16
    assert train.max() < 100 <= validation.min() <= validation.max() < 1_000_000 <= test.min()
    assert (test == seen("test", 0)).all() and not np.isin(test, seen("test", 1)).any()


def test_without_the_extra_or_qt_the_message_has_the_command(monkeypatch, capsys):
    import envpool.procgen

    def no_qt(name):
        raise ImportError("EnvPool Procgen requires the system Qt runtime on Linux.")

    monkeypatch.delattr(envpool.procgen, "ProcgenEnvSpec")
    monkeypatch.setattr(envpool.procgen, "__getattr__", no_qt)
    assert main(["arcade"]) == 2
    assert "apt-get install libqt5gui5" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "envpool", None)
    assert main(["arcade"]) == 2
    assert "pip install '.[procgen]'" in capsys.readouterr().err


@pytest.fixture(scope="module")
def tiny_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("arcade")
    assert main(["arcade", *TINY, "--out", str(out)]) == 0
    return out


def test_a_run_finds_and_uses_both_levels_and_leaves_its_files(tiny_run):
    result, curves = summary(tiny_run), results.read_curves(tiny_run)
    assert result["steps"] == {"discovery": 8192, "learning": 3 * 768}
    assert [x["options"] for x in result["warm_ups"][0]["levels"]] == [5, 5]
    for usage in result["option_usage"]:
        assert np.bincount(usage["level"], usage["chosen"])[1:].all()
    flat, with_options = (curves["dodgeball-ood"][x] for x in ("flat", "fracos"))
    assert flat.steps.tolist() == flat.decisions[0, 0].tolist() == [256, 512, 768]
    assert (with_options.decisions < flat.decisions).all()
    assert (flat.solved == (flat.returns >= 5)).all()
    normalised = result["returns"]["normalised-ood"]["flat"]["value"]
    assert normalised == pytest.approx((flat.returns[..., -1].mean() - 1.5) / 17.5)
    assert options.load(tiny_run / "options" / "dodgeball" / "fracos" / "seed-0").depth == 2
    shared = options.load_sources(tiny_run / "options/dodgeball/policy-fracos-ssr" / "seed-0")
    assert shared["network"].encoder == []
    with Image.open(tiny_run / "episode-dodgeball-fracos.gif") as gif:
        assert gif.n_frames == with_options.length[0, 0, -1]


def test_inspect_lists_a_deep_set_that_is_saved_without_its_frames(tiny_run, capsys):
    assert main(["inspect", str(tiny_run / "options/dodgeball/fracos/seed-0")]) == 0
    assert "DeepHierarchy: 10 options" in capsys.readouterr().out


def test_baselines_join_a_finished_run_and_count_their_warm_up(tiny_run, monkeypatch, capsys):
    before = rows(tiny_run)
    monkeypatch.setattr(methods, "warm_up", None)
    assert main(["arcade", *TINY, "--methods", "ppg-warm", "hoc", "--out", str(tiny_run)]) == 0
    assert "17,920 steps in 2 jobs" in capsys.readouterr().out
    assert [x for x in rows(tiny_run) if x["method"] not in ("ppg-warm", "hoc")] == before
    assert summary(tiny_run)["steps"]["learning"] == 5 * 768 + 2 * 8192
    assert {x["steps"] for x in rows(tiny_run)} == {"256", "512", "768"}


def test_another_run_takes_its_options_from_this_one(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(methods, "warm_up", None)
    words = " ".join(TINY).partition(" --min-episodes")[0].split()
    words += ["--methods", "fracos", "--source-from", str(tiny_run), "--out", str(tmp_path)]
    assert main(["arcade", *words]) == 0
    assert summary(tmp_path)["steps"]["discovery"] == 0
    assert (
        rows(tmp_path) == [x for x in rows(tiny_run) if x["method"] == "fracos"]
        or not hardware.on_cpu()
    )


def test_an_interrupted_run_goes_on_from_its_snapshot(tmp_path, monkeypatch, capsys):
    command = ["arcade", *TINY, "--methods", "flat", "--steps", "1280", "--out", str(tmp_path)]
    starts, train = [], methods.deep.train

    def two_updates(key, world, start, *rest):
        starts.append(start.steps)
        for number, progress in enumerate(train(key, world, start, *rest)):
            if number == 2:
                raise KeyboardInterrupt
            yield progress

    monkeypatch.setattr(methods.deep, "train", two_updates)
    assert main(command) == main(command) == 130
    (tmp_path / "checkpoints/training/dodgeball/flat/0/train-test/1024/manifest.json").write_text(
        "{"
    )
    assert (main(command), main(command)) == (130, 0)
    assert "1024 is damaged" in capsys.readouterr().err
    assert starts == [0, 512, 512, 1024]
    assert [int(x["decisions"]) for x in rows(tmp_path)[:5]] == [256, 512, 768, 1024, 1280]


def test_a_sweep_ranks_by_validation_levels_and_a_study_can_load_it(tmp_path, monkeypatch):
    asked, world = set(), procgen.world
    monkeypatch.setattr(
        procgen,
        "world",
        lambda x, levels="train", *rest: asked.add(levels) or world(x, levels, *rest),
    )
    out, grid = tmp_path / "best.json", ["--grid", "value-weight=1e38,0.25,0.5"]
    assert main(["sweep", "arcade", *TINY, "--methods", "flat", *grid, "--out", str(out)]) == 0
    best = json.loads(out.read_text())["settings"]["all games"]["methods"]["flat"]
    assert [x["diverged"] for x in best["points"]] == [1, 0, 0]
    assert best["score"] == max(x["score"] for x in best["points"][1:])
    assert asked == {"train", "validation"}
    assert vars(make_plan("arcade", ArcadeConfig(), out).learners["flat"]) == best["learner"]


def test_the_paper_recipe():
    plan = make_plan("arcade", ArcadeConfig(recipe="paper", methods=("all",)))
    assert (plan.warmup, plan.budget, plan.gamma, len(plan.targets)) == (20e6, 5e6, 0.999, 16)
    assert (plan.success_return("plunder"), plan.learners["oc-ppo"].options) == (10, (25,))
    assert (plan.learners["ppg"].period, plan.learners["ppg"].epochs) == (32, 1)
    assert len(tuning.points(plan, preset="paper")["all games", "oc-ppo"]) == 9
    assert 32 * 16_384 * 12_288 < estimate.job_bytes(plan) < 14e9


@pytest.mark.parametrize("head_start", [0, 1000, 20_000_000])
def test_evaluations_are_a_tenth_apart_or_one_for_each_update(head_start):
    marks = methods.evaluation_marks(5_000_000, 16_384, head_start)
    assert marks[-1] == 5_000_000
    assert (np.diff((head_start + marks) // 16_384) > 0).all()
    assert (np.diff(marks[:-1]) <= np.maximum(marks[:-2] // 10, 16_384)).all()
