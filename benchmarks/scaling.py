"""How a study scales with cores and seeds, what saving costs, and cold against warm starts."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(words: list[str], cache: Path, cores: int) -> tuple[float, float, float]:
    """The command's seconds, its peak memory in GB, and the share of its work that is saving."""
    with tempfile.TemporaryDirectory() as out:
        start, allowed = time.perf_counter(), sorted(os.sched_getaffinity(0))[:cores]
        process = subprocess.Popen(
            [sys.executable, "-m", "jaxskills", *words, "--out", out],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"jaxskills {' '.join(words)} failed")
        seconds = time.perf_counter() - start
        phases = json.loads(Path(out, "summary.json").read_text())["seconds"]["phases"]
    return seconds, usage.ru_maxrss / 1e6, phases["saving"] / sum(phases.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(10, 100), help="Few, and many")
    given, study = parser.parse_known_args()
    study, (few, many), all_cores = study or ["metagrid"], given.seeds, len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as cache:
        for label, seeds, cores in (
            ("cold", few, all_cores),
            ("warm", few, all_cores),
            ("warm", few, 1),
            ("warm", many, all_cores),
            ("warm", many, 1),
        ):
            seconds, peak, saving = run([*study, "--seeds", str(seeds)], Path(cache), cores)
            print(
                f"{label}, {seeds} seeds, {cores} cores: {seconds:.1f} s, {peak:.2f} GB, saving "
                f"{saving:.1%}",
                flush=True,
            )
