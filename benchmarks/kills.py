"""Kill a study at random moments, go on each time, and compare with a run that was left alone."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(words: list[str], out: Path, seconds: float | None = None) -> bool:
    """Whether it finished. After `seconds` it gets SIGKILL."""
    command = [sys.executable, "-m", "jaxskills", *words, "--out", str(out)]
    try:
        subprocess.run(command, capture_output=True, check=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    given, study = parser.parse_known_args()
    study = study or ["metagrid", "--settings", "14x14", "--seeds", "2"]
    rng = random.Random(0)
    same = []
    with tempfile.TemporaryDirectory() as folder:
        run(study, Path(folder, "cold"))
        start = time.perf_counter()
        run(study, Path(folder, "whole"))
        duration = time.perf_counter() - start
        expected = Path(folder, "whole", "curves.csv").read_bytes()
        while len(same) < given.kills:
            out, moment = Path(tempfile.mkdtemp(dir=folder)), rng.uniform(0.1, 1) * duration
            if not run(study, out, moment):
                pieces = len(list(out.glob("checkpoints/**/*.npz")))
                same.append(run(study, out) and (out / "curves.csv").read_bytes() == expected)
                print(
                    f"killed at {moment:.1f} of {duration:.1f} s with {pieces} pieces: "
                    f"{'same' if same[-1] else 'DIFFERENT'}",
                    flush=True,
                )
    print(f"{sum(same)} of {len(same)} resumed runs are the same, byte for byte")
    sys.exit(not all(same))
