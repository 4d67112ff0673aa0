"""The timing and the tables that the benchmarks share."""

import contextlib
import functools
import importlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Run = Callable[[], int]  # does some work, and returns how much
TWICE = 2.0
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
MODULES = {"SBX": "sbx", "Stable-Baselines3": "stable_baselines3", "Scalar loop": "numba"}
MODULES |= {x: x for x in ("minigrid", "navix", "rejax", "simpleoptions", "xminigrid")}
# A small process starts each command, whose peak memory would otherwise begin at this one's.
_LAUNCH = """
import json, os, resource, subprocess, sys, time
if cores := json.loads(sys.argv[1]):
    os.sched_setaffinity(0, cores)
start = time.perf_counter()
subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
missed: list[str] = []  # the ratios that were below their targets
absent: list[str] = []  # the peers that could not be imported, and why


def use_cores(count: int | None) -> None:
    """Call before JAX first computes, which is when it starts its threads."""
    if CORES:
        os.sched_setaffinity(0, CORES[:count])


def best_rates(*runs: Run, repeats: int = 7, in_a_row: int = 1) -> list[float]:
    """Each run's best count a second, after a warm-up. They take turns, to share any noise.

    A run of milliseconds needs two `in_a_row`: the first pays for what its neighbour left behind,
    in the cache and in memory that is still being freed.
    """
    rates = np.zeros((1 + repeats, len(runs), in_a_row))
    for at in np.ndindex(rates.shape):
        start = time.perf_counter()
        rates[at] = runs[at[1]]() / (time.perf_counter() - start)
    return rates[1:].max(axis=(0, 2)).tolist()


def side_by_side(runs: Mapping[Any, Run], **turns: int) -> dict[Any, float]:
    """`best_rates` by name."""
    return dict(zip(runs, best_rates(*runs.values(), **turns), strict=True))


def python(*words: str, cores: int | None = None, **settings: Any) -> tuple[float, float]:
    """The seconds and the peak memory in GB of a new Python process, by default on every core."""
    command = [sys.executable, "-c", _LAUNCH, str(CORES[:cores]), sys.executable, *words]
    ran = subprocess.run(command, capture_output=True, text=True, check=False, **settings)
    if ran.returncode:
        sys.exit(f"python {' '.join(words)} failed:\n{ran.stderr[-2000:]}")
    seconds, kilobytes = map(float, ran.stdout.split())
    return seconds, kilobytes / 1e6


@functools.cache
def installed(peer: str) -> bool:
    if peer not in MODULES:  # one that the library itself needs
        return True
    try:
        with contextlib.redirect_stdout(sys.stderr):
            importlib.import_module(MODULES[peer])
    except Exception as error:  # a peer may also break under a newer JAX
        absent.append(f"{peer}: {error}")
        return False
    return True


def short(number: float) -> str:
    """Three figures, as 0.52, 18.3k or 240M."""
    number = float(f"{number:.3g}")
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if number >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def heading(title: str, columns: Sequence[str]) -> None:
    """Begin a Markdown table."""
    print(f"\n{title}:\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


class Comparison:
    """A table of our rates beside those of the peers that are installed.

    Args:
        targets: For each peer, the least ratio wanted, or None if it only shows a limit.
        extras: The names of further columns.
    """

    def __init__(self, title: str, targets: Mapping[str, float | None], *extras: str) -> None:
        self.title, self.extras = title, len(extras)
        self.targets = {peer: least for peer, least in targets.items() if installed(peer)}
        pairs = [column for peer in self.targets for column in (peer, "Ratio")]
        heading(title, ["Work", "jaxskills", *pairs, *extras])

    def add(self, work: str, ours: float, peers: Mapping[str, float], *extras: Any) -> None:
        cells = []
        for peer, least in self.targets.items():
            if peer not in peers:
                cells += ["", ""]
                continue
            ratio = ours / peers[peer]
            cells += [short(peers[peer]), f"{ratio:.2f}" if ratio < 10 else f"{ratio:,.0f}"]
            if least and ratio < least:
                missed.append(f"{self.title}. {work}: {ratio:.2f} of {peer}, against {least:g}")
        row(work, short(ours), *cells, *extras, *[""] * (self.extras - len(extras)))

    def measure(self, work: str, ours: Run, peers: Mapping[str, Run], repeats: int = 7) -> None:
        rates = side_by_side({None: ours, **peers}, repeats=repeats)
        self.add(work, rates[None], rates)
