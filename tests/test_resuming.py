"""Runs that are killed, extended, shared among processes, or meet a failing disk."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time

import jax
import numpy as np
import pytest
from runs import rows, summary

from jaxskills import cli, files, hardware, options, studies
from jaxskills.cli import main
from jaxskills.options import macros
from jaxskills.studies import dispatch, folder
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.decomposition import transfer as decomposition
from jaxskills.studies.navigation import transfer

STUDY = "rooms --settings four-rooms --source-tasks 20 --test-tasks 5 --budget 2000".split()
METHODS = "--methods flat fracos-2".split()
FULL = [*STUDY, *METHODS, "--seeds", "6"]
FLAT = [*STUDY, "--methods", "flat", "--seeds", "2"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert main([*FULL, "--out", str(out)]) == 0
    return out


@pytest.fixture(scope="module")
def flat_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("flat")
    assert main([*FLAT, "--out", str(out)]) == 0
    return out


@pytest.fixture
def finished(flat_run, tmp_path):
    """A finished run of `FLAT` to spoil."""
    return shutil.copytree(flat_run, tmp_path / "run")


def start(words, out, **variables):
    command = [sys.executable, "-m", "jaxskills", *words, "--out", str(out)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | variables, **pipes)


def wait_for(process, out, pieces):
    while len(list(out.glob("checkpoints/curves/*/*/*.npz"))) < pieces:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def same_results(one, other):
    def lasting(run):
        varying = dict.fromkeys(("seconds", "device", "config"))
        return (run / "curves.csv").read_bytes(), summary(run) | varying

    return lasting(one) == lasting(other)


def interrupt(*_):
    raise KeyboardInterrupt


def counting(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


def test_a_killed_run_goes_on_to_the_same_bytes(unbroken, tmp_path):
    for number, pieces in ((signal.SIGKILL, 1), (signal.SIGTERM, 5)):
        with start(FULL, tmp_path) as process:
            wait_for(process, tmp_path, pieces)
            process.send_signal(number)
            assert process.wait() in (-number, 128 + number)
            assert ("Finished work is kept" in process.stderr.read()) == (number == signal.SIGTERM)
        assert not (tmp_path / "summary.json").exists()
    assert main([*FULL, "--out", str(tmp_path)]) == 0
    assert same_results(tmp_path, unbroken)
    assert not list(tmp_path.rglob(".*"))
    assert len(list(tmp_path.glob("options/four-rooms/fracos/seed-*/manifest.json"))) == 6


def test_two_processes_share_a_run_and_it_survives_losing_one(unbroken, tmp_path):
    def both():
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{free.getsockname()[1]}"
        shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
        shared |= {"JAXSKILLS_PROCESSES": "2", "JAXSKILLS_HEARTBEAT": "10", "JAX_PLATFORMS": "cpu"}
        return [start(FULL, tmp_path, **shared, JAXSKILLS_PROCESS=str(i)) for i in range(2)]

    first, second = both()
    wait_for(second, tmp_path, 1)
    second.kill()
    for process in (first, second):
        process.communicate(timeout=120)
        assert process.returncode != 0
    assert not (tmp_path / "summary.json").exists()
    for process in both():
        errors = process.communicate(timeout=240)[1]
        assert process.returncode == 0, errors
    assert summary(tmp_path)["device"]["processes"] == 2
    for seed in range(6):
        saved = (
            options.load(x / f"options/four-rooms/fracos/seed-{seed}") for x in (tmp_path, unbroken)
        )
        assert not hardware.on_cpu() or jax.tree.all(jax.tree.map(np.array_equal, *saved))
    assert same_results(tmp_path, unbroken) or not hardware.on_cpu()


def test_three_devices_take_five_seeds_of_five_tasks_to_the_same_bytes(unbroken, tmp_path):
    words = [*STUDY, "--methods", "flat", "--seeds", "5"]
    with start(words, tmp_path, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu") as process:
        assert process.wait() == 0, process.stderr.read()
    assert summary(tmp_path)["device"]["devices"] == 3
    assert rows(tmp_path) == [
        x for x in rows(unbroken) if x["method"] == "flat" and x["seed"] != "5"
    ]


def test_more_seeds_and_methods_add_only_themselves(unbroken, tmp_path, monkeypatch):
    out = ["--out", str(tmp_path)]
    assert main([*STUDY, "--methods", "fracos-2", "--seeds", "4", *out]) == 0
    learned, solved = (counting(monkeypatch, transfer, x) for x in ("learn", "solve"))
    assert main([*STUDY, "--methods", "flat", "--first-seed", "4", "--seeds", "2", *out]) == 0
    assert sorted(x[1] for x in learned for _ in x[2]) == ["flat"] * 6 + ["fracos-2"] * 2
    assert sum(len(x[0]) for x in solved) == 2
    assert same_results(tmp_path, unbroken)


def test_a_ppo_study_goes_on_to_the_same_bytes(tmp_path, monkeypatch):
    words = "combogrid --settings 3x3 --seeds 2 --budget 3000".split()
    words += "--methods ppo/flat ppo/dec-options".split()
    assert main([*words, "--out", str(tmp_path / "whole")]) == 0
    learn = decomposition.learn
    with monkeypatch.context() as patch:
        patch.setattr(
            decomposition, "learn", lambda *x: learn(*x) if x[2] == "ppo/flat" else interrupt()
        )
        assert main([*words, "--out", str(tmp_path / "parts")]) == 130
    assert main([*words, "--out", str(tmp_path / "parts")]) == 0
    assert same_results(tmp_path / "whole", tmp_path / "parts") or not hardware.on_cpu()
    monkeypatch.setattr(decomposition.source_policies, "solve", None)
    assert main([*words, "ppo/neural-augmented", "--out", str(tmp_path / "parts")]) == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--budget 3000", "budget was 2000 and is now 3000"),
        ("--alpha 0.5", 'flags.learner was {} and is now {"alpha": 0.5}'),
        ("--recipe paper", "recipe was default and is now paper"),
        ("--first-seed 7", "has the seeds 0 to 5, and those from 7 would leave a gap"),
    ],
)
def test_another_config_is_refused_with_the_difference(unbroken, words, cause, capsys):
    assert main([*FULL, *words.split(), "--out", str(unbroken)]) == 2
    assert cause in capsys.readouterr().err


def test_a_changed_discovery_function_is_another_config(tmp_path, monkeypatch):
    monkeypatch.setattr(studies.running, "_with_all_tuned", lambda plan, *_: plan)

    def run(action):
        own = {"own": lambda key, sources: macros([[action] * 2], 4)}
        sizes = {"source_tasks": 20, "test_tasks": 5, "budget": 2000, "seeds": 1}
        return studies.run(
            "rooms", tmp_path, settings="four-rooms", methods="own", discovery=own, **sizes
        )

    assert run(0)["statistics"] == run(0)["statistics"]
    with pytest.raises(ValueError, match=r"code\.own was"):
        run(1)


def test_two_runs_cannot_share_a_folder(unbroken, capsys):
    with folder.held(unbroken / "checkpoints"):
        assert main([*FULL, "--out", str(unbroken)]) == 2
        assert main([*FULL, "--out", str(unbroken), "--overwrite"]) == 2
    assert "another run is using" in capsys.readouterr().err


def test_a_damaged_checkpoint_is_named_and_done_again(finished, capsys, monkeypatch):
    before, piece = rows(finished), finished / "checkpoints/curves/four-rooms/flat/1.npz"
    piece.write_bytes(piece.read_bytes()[:200])
    learned, read = counting(monkeypatch, transfer, "learn"), counting(monkeypatch, np, "load")
    assert main([*FLAT, "--out", str(finished)]) == 0
    assert f"{piece} is damaged" in capsys.readouterr().err
    assert (len(learned), rows(finished)) == (1, before)
    assert len(read) == 3  # each piece once, and the new one


@pytest.mark.filterwarnings("ignore:the checkpoint")
def test_a_piece_with_any_damage_is_either_whole_or_not_done(tmp_path):
    store, piece = Store(tmp_path), {"x": np.arange(3)}
    store.put(("piece",), piece)
    whole = (path := tmp_path / "piece.npz").read_bytes()
    for at, byte in enumerate(whole):
        for damaged in (whole[:at], whole[:at] + bytes([byte ^ 0xFF]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            if (found := store.get(("piece",))) is not None:
                np.testing.assert_equal(found, piece)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failing_disk_is_named_and_finished_work_is_kept(finished, code, capsys, monkeypatch):
    def failing(path, content):
        path.write_text("PK")
        raise OSError(code, os.strerror(code))

    before = rows(finished)
    with monkeypatch.context() as patch:
        patch.setattr(type(finished), "write_bytes", failing)
        assert main([*FLAT, "--seeds", "3", "--out", str(finished)]) == 1
    assert f"2.npz: {os.strerror(code)}. Finished work is kept" in capsys.readouterr().err
    assert rows(finished) == before and not list(finished.rglob(".*"))


def test_a_replacement_that_is_killed_while_it_moves_is_completed(finished, monkeypatch):
    other = [*FLAT, "--alpha", "0.5", "--out", str(finished)]
    with monkeypatch.context() as patch:
        patch.setattr(folder, "reversed", interrupt, raising=False)
        assert main([*other, "--overwrite"]) == 130
    monkeypatch.setattr(transfer, "learn", None)
    assert main(other) == 0
    assert summary(finished)["config"]["learner"] == {"alpha": 0.5}


def test_a_run_without_checkpoints_is_never_taken_over(finished, monkeypatch):
    shutil.rmtree(finished / "checkpoints")
    before, other = rows(finished), [*FLAT, "--alpha", "0.5", "--out", str(finished)]
    monkeypatch.setattr(transfer, "learn", interrupt)
    assert (main(other), main([*other, "--overwrite"]), main(other)) == (2, 130, 2)
    assert rows(finished) == before


def test_what_a_killed_run_was_writing_is_removed(finished):
    for name in (".writing-a.csv", "checkpoints/curves/.writing-b.npz", "options/.writing-c/x"):
        (finished / name).parent.mkdir(parents=True, exist_ok=True)
        (finished / name).touch()
    folder.tidy(finished)
    assert not list(finished.rglob(".*"))


def test_a_sweep_goes_on_and_takes_more_seeds_and_methods(tmp_path, monkeypatch, capsys):
    def sweep(words, name):
        out = tmp_path / name
        status = main(["sweep", *STUDY, "--grid", "alpha=0.1,1", *words.split(), "--out", str(out)])
        return status, json.loads(out.read_text())

    whole = sweep("--seeds 2 --methods flat repeat", "whole.json")
    sweep("--seeds 1 --methods flat", "parts.json")
    learned = counting(monkeypatch, transfer, "learn")
    sweep("--seeds 2 --methods flat", "parts.json")
    assert sweep("--seeds 2 --methods repeat", "parts.json") == whole
    assert sum(len(x[2]) for x in learned) == 2 + 4
    assert sweep("--seeds 2 --grid alpha=0.2", "parts.json") == (2, whole[1])
    assert "sweep.grid was" in capsys.readouterr().err


def test_names_stay_inside_the_store(tmp_path):
    store = Store(tmp_path / "store")
    store.put(("..", "a/b", 1), {"x": np.arange(3), "y": (None, "text")})
    assert [x.name for x in tmp_path.iterdir()] == ["store"]
    assert store.get(("..", "a/b", 1))["y"] == (None, "text")


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    files.write_text(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), files.replacing(tmp_path / "a") as path:
        path.write_text("ne")
        raise KeyboardInterrupt
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_only_as_many_seeds_run_at_once_as_fit_the_memory(monkeypatch):
    monkeypatch.setattr(hardware, "cores", lambda: 8)
    assert [dispatch.at_once(8, 1e9, x) for x in (0.5, 3.3, 64)] == [1, 2, 8]
    threads, seen = set(), []
    dispatch.over_seeds(
        range(7), lambda x: threads.add(threading.get_ident()) or seen.extend(x), 1e9, 2.5
    )
    assert (len(threads), seen) == (1, list(range(7)))


def test_commands_keep_compiled_programs_in_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    cli._keep_compiled_programs()
    (cache,) = (tmp_path / "jaxskills").iterdir()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(cache)


def test_help_succeeds_under_a_launcher(tmp_path):
    with start(["rooms", "--help"], tmp_path, SLURM_STEP_NUM_TASKS="2") as process:
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_importing_changes_no_setting_of_jax():
    code = """
import importlib, os, pkgutil, jax
variables = lambda: {k: x for k, x in os.environ.items() if k.startswith(("JAX", "XLA"))}
before = dict(jax.config.values), variables()
import envs_jax, jaxskills
for package in (envs_jax, jaxskills):
    for found in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not found.name.endswith("__main__"):
            importlib.import_module(found.name)
assert before[0].items() <= jax.config.values.items()
assert before[1] == variables()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
