"""Whole commands, each in a new process: the studies, and inputs of ten times the usual size."""

import itertools
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from measure import CORES, heading, python, row

STUDIES = "metagrid", "rooms", "combogrid", "crossing"
STUDY = "--seeds 1 --methods flat fracos-3"


def run(words: Sequence[str], folder: str, cores: int | None = None) -> tuple[float, float, Path]:
    """A command's seconds, peak GB and output. Commands in one `folder` share what they compile."""
    out = Path(tempfile.mkdtemp(dir=folder), "out")
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder, "compiled"))}
    return *python("-m", "jaxskills", *words, "--out", str(out), cores=cores, env=env), out


def phases(out: Path) -> dict[str, float]:
    """The share of a study's work that each phase took."""
    seconds = json.loads((out / "summary.json").read_text())["seconds"]["phases"]
    return {phase: x / sum(seconds.values()) for phase, x in seconds.items()}


def studies(*flags: str) -> None:
    columns = ["Command", "Cold start", "Warm start", "Peak memory", "Longest phase, when warm"]
    heading(f"On {len(CORES)} cores", columns)
    for study in STUDIES:
        with tempfile.TemporaryDirectory() as folder:
            (cold, peak, _), (warm, _, out) = (run([study, *flags], folder) for _ in range(2))
            share, phase = max((share, phase) for phase, share in phases(out).items())
        command = f"`jaxskills {' '.join([study, *flags])}`"
        row(command, f"{cold:.0f} s", f"{warm:.0f} s", f"{peak:.1f} GB", f"{phase}, {share:.0%}")


def rooms(side: int) -> str:
    """Rooms of six cells a side, with a door in every wall."""
    rows, cols = np.indices((side + 1, side + 1))
    walls = ((rows % 7 == 0) & (cols % 7 != 3)) | ((cols % 7 == 0) & (rows % 7 != 3))
    cells = np.where(walls | (rows % side == 0) | (cols % side == 0), "#", ".")
    cells[1, 1], cells[-2, -2] = "S", "G"
    return "\n".join(map("".join, cells))


def write_steps(path: Path, steps: int) -> None:
    """Fifty features that drift, all distinct, and the actions of a 64x64 policy."""
    rng = np.random.default_rng(0)
    obs = np.sin(np.cumsum(rng.normal(0, 0.3, (steps, 3)), axis=0) @ rng.normal(size=(3, 50)) / 3)
    weights = [rng.normal(size=shape) for shape in itertools.pairwise((50, 64, 64, 4))]
    action = (np.maximum(np.maximum(obs @ weights[0], 0) @ weights[1], 0) @ weights[2]).argmax(1)
    np.savez(path.with_name("policy.npz"), **{f"W{i}": x for i, x in enumerate(weights)})
    header = "episode,action," + ",".join(f"obs_{i}" for i in range(50))
    rows = np.column_stack([np.arange(steps) // 100, action, obs])
    np.savetxt(path, rows, "%.5g", ",", header=header, comments="")


def large_inputs(folder: Path) -> Iterator[tuple[str, str]]:
    for tasks in 100, 1000:
        yield f"{tasks:,} source tasks", f"metagrid --settings 14x14 --source-tasks {tasks} {STUDY}"
    (folder / "source.txt").write_text(rooms(14))
    maps = f"--source {folder / 'source.txt'} --target {folder / 'target.txt'}"
    for side in 21, 70:
        (folder / "target.txt").write_text(rooms(side))
        yield f"A target map of {side}x{side}", f"transfer {maps} {STUDY}"
    for steps in 20_000, 200_000:
        write_steps(folder / "steps.csv", steps)
        discover = f"discover {folder / 'steps.csv'}"
        yield f"FraCOs on {steps:,} fractures", discover
        yield f"Dec-Options on {steps:,} steps", f"{discover} --policies {folder / 'policy.npz'}"


def large() -> None:
    heading("From a cold start, on one core", ["Input", "Time", "Peak memory"])
    with tempfile.TemporaryDirectory() as inputs:
        for name, words in large_inputs(Path(inputs)):
            with tempfile.TemporaryDirectory() as folder:
                seconds, peak, _ = run(words.split(), folder, cores=1)
            row(name, f"{seconds:.0f} s", f"{peak:.1f} GB")
