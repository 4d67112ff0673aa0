"""Seconds and peak memory of whole commands, at the usual size and at ten times that.

python benchmarks/scale.py [tasks] [map] [fractures] [policy]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

STUDY = "--seeds 1 --methods flat fracos-3"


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


def commands(folder: Path, kinds: list[str]) -> Iterator[tuple[str, str]]:
    for tasks in (100, 1000) * ("tasks" in kinds):
        yield f"{tasks:,} source tasks", f"metagrid --settings 14x14 --source-tasks {tasks} {STUDY}"
    (folder / "source.txt").write_text(rooms(14))
    for side in (21, 70) * ("map" in kinds):
        (folder / "target.txt").write_text(rooms(side))
        yield f"a {side}x{side} map", f"transfer --source source.txt --target target.txt {STUDY}"
    for steps in (20_000, 200_000) * bool({"fractures", "policy"} & set(kinds)):
        write_steps(folder / "steps.csv", steps)
        if "fractures" in kinds:
            yield f"{steps:,} fractures", "discover steps.csv"
        if "policy" in kinds:
            yield f"{steps:,} steps of a policy", "discover steps.csv --policies policy.npz"


def main() -> None:
    kinds = sys.argv[1:] or ["tasks", "map", "fractures", "policy"]
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, words) in enumerate(commands(Path(folder), kinds)):
            command = [sys.executable, "-m", "jaxskills", *words.split(), "--out", str(number)]
            start = time.perf_counter()
            process = subprocess.Popen(
                command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"jaxskills {words} failed")
            print(
                f"{name:28} {time.perf_counter() - start:6.1f} s {usage.ru_maxrss / 1e6:5.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
