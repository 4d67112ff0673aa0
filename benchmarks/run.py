"""Every ratio to a peer, measured side by side, as Markdown tables. See docs/speed.md."""

import argparse
import importlib
import platform
import time
from importlib import metadata
from pathlib import Path

import measure

# The module and function behind each part.
USUAL = {
    "worlds": "worlds.main",
    "q-learning": "q_learning.main",
    "deep": "deep_learners.main",
    "levin": "levin.main",
    "fractures": "fractures.main",
    "interfaces": "interfaces.main",
    "studies": "commands.studies",
}
PARTS = USUAL | {
    "large": "commands.large",
    "baselines": "baselines.main",
    "selection": "selection.main",
}
PACKAGES = "jax numpy gymnax xminigrid navix numba simpleoptions rejax sbx-rl stable-baselines3"


def machine(cores: int) -> str:
    import jax

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    found = {x.name.lower().replace("_", "-"): x.version for x in metadata.distributions()}
    versions = ", ".join(f"{x} {found[x]}" for x in PACKAGES.split() if x in found)
    return (
        f"{names[0] if names else platform.machine()}, using {cores} of {len(measure.CORES)} "
        f"cores. JAX's device: {jax.devices()[0].device_kind}. "
        f"Python {platform.python_version()}, {versions}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"Of {', '.join(PARTS)}. By default, those up to studies"
    )
    parser.add_argument("--cores", type=int, default=1, help="For all parts but studies")
    parser.add_argument("--study-flags", default="", help="As in --study-flags='--seeds 2'")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}; choose from {', '.join(PARTS)}")
    measure.use_cores(given.cores)
    print(machine(given.cores))
    seconds = []
    for part in given.parts or USUAL:
        print(f"\n## {part}")
        start, (module, function) = time.perf_counter(), PARTS[part].split(".")
        flags = given.study_flags.split() if part == "studies" else []
        getattr(importlib.import_module(module), function)(*flags)
        seconds.append(f"{part} {time.perf_counter() - start:.0f} s")
    print(f"\nTime taken: {', '.join(seconds)}.")
    if measure.absent:
        print("\n## Missing peers\n", *(f"- {x}" for x in measure.absent), sep="\n")
    print("\n## Below target\n", *([f"- {x}" for x in measure.missed] or ["None."]), sep="\n")


if __name__ == "__main__":
    main()
