"""The files that every study leaves, and what goes into them."""

import dataclasses
import itertools
import json
import platform
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.progress import Progress

import jaxskills
from jaxskills import files, hardware, machines, options, plots, results, statistics
from jaxskills.names import baseline_of
from jaxskills.options import OptionSet, Table
from jaxskills.studies import custom
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.config import STUDIES
from jaxskills.timing import Stopwatch

DIVERGED = "diverged: its weights came to hold NaN or infinity, so it stopped learning"
_PACKAGES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "gymnax",
    "hdbscan",
    "networkx",
    "numpy",
    "orbax-checkpoint",
    "scipy",
)


def gather(plan: Any, store: Store) -> tuple[results.Results, dict[tuple[str, str, int], Any]]:
    """All seeds' curves, and the rest of each piece by setting, method and seed."""
    curves: dict[str, dict[str, statistics.Curves]] = {setting: {} for setting in plan.targets}
    pieces: dict[tuple[str, str, int], Any] = {}
    for setting, method in itertools.product(plan.targets, plan.methods):
        each = {seed: dict(store.need(("curves", setting, method, seed))) for seed in plan.seeds}
        steps, *fields = zip(*(piece.pop("curves") for piece in each.values()), strict=True)
        curves[setting][method] = statistics.Curves(steps[0], *map(np.stack, fields))
        pieces |= {(setting, method, seed): piece for seed, piece in each.items()}
    return curves, pieces


def write(
    folder: Path,
    seeds: Sequence[int],
    curves: results.Results,
    details: dict[str, Any],
    clock: Stopwatch,
    cost: Callable[[str, str], float] = lambda setting, method: 0,
) -> None:
    """Write the curves, their figure and the summary, which takes in a study's own `details`.

    `cost` gives the primitive steps of a seed's discovery, for a setting and a method.
    """
    with clock("writing"):
        with files.replacing(folder / "curves.csv") as path:
            results.write_curves(path, curves, seeds)
        with files.replacing(folder / "tensorboard") as path:
            results.write_tensorboard(path, curves)
    with clock("figures"), files.replacing(folder / "curves.png") as path:
        plots.learning_curves(path, curves)
    with clock("statistics"):
        table = {
            setting: {
                m: statistics.summarise(x, rows.get(baseline_of(m)), cost(setting, m))
                for m, x in rows.items()
            }
            for setting, rows in curves.items()
        }
        overall = {
            m: statistics.overall([(rows[m], rows[baseline_of(m)]) for rows in curves.values()])
            for m in next(iter(curves.values()))
            if baseline_of(m) in next(iter(curves.values()))
        }
    summary = {
        "statistics": table,
        "overall": overall,
        "versions": {"python": platform.python_version(), "jaxskills": jaxskills.__version__}
        | {name: metadata.version(name) for name in _PACKAGES},
        "device": {
            "kind": jax.devices()[0].device_kind,
            "cpu_cores": hardware.cores(),
            "devices": jax.device_count(),
            "processes": machines.count(),
        },
        "seconds": {"total": clock.elapsed(), "phases": clock.seconds},
        **details,
    }
    files.write_text(folder / "summary.json", json.dumps(summary, indent=1, default=str))


def describe(plan: Any, **settled: Any) -> dict[str, Any]:
    """The config as given, and every value that it was settled to."""
    config = {
        field.name: getattr(plan.config, field.name) for field in dataclasses.fields(plan.config)
    }
    return (
        config
        | settled
        | {
            "methods": plan.methods,
            "discovery": {
                name: getattr(x, "__qualname__", type(x).__name__)
                for name, x in plan.config.discovery.items()
            },
            "baselines": vars(plan.baselines),
            "maps": getattr(plan.study, "digest", None),
            "settings": {
                name: target._asdict()
                | {"learners": {m: vars(x) for m, x in target.learners.items()}}
                for name, target in plan.targets.items()
            },
        }
    )


def identity(plan: Any, config: dict[str, Any]) -> dict[str, Any]:
    """What must be the same for a run to go on from another's work, from `describe`'s result."""
    free = "seeds", "first_seed", "methods", "games", "memory", "discovery", "settings"
    # A group of flags counts whole, so that leaving one out is a difference too.
    flags = {x: json.dumps(getattr(plan.config, x), sort_keys=True) for x in plan.config.OVERRIDES}
    code = {name: custom.fingerprint(x) for name, x in plan.config.discovery.items()}
    return (
        {"study": plan.name, "jaxskills": STUDIES[plan.name].results_since}
        | {name: value for name, value in config.items() if name not in free}
        | {"flags": flags, "code": code, "settings": config["settings"]}
    )


def place(folder: Path, source: str, family: str, seed: int) -> Path:
    """Where a run keeps an option set."""
    return Path(folder, "options", source, family, f"seed-{seed}")


def save(
    folder: Path,
    source: str,
    family: str,
    seed: int,
    found: OptionSet,
    sources: Any,
    bars: Progress,
) -> None:
    """Keep a set in the run's folder, unless its class is a user's and is not registered."""
    try:
        with files.replacing(place(folder, source, family, seed)) as path:
            options.save(path, found, sources)
    except TypeError as error:
        bars.console.out(f"{source}, seed {seed}: {family} is not saved: {error}", highlight=False)


def option_usage(tables: Table, visits: Any, **where: Any) -> dict[str, Any]:
    """For each option, the decisions at which it was available, was chosen and was cut short.

    `visits` has the shape of the tables' entries, which may or may not have an axis of tasks.
    """
    fields = tables.available, tables.choices, tables.outcome.cut_short
    available, choices, cut_short = map(np.asarray, fields)
    counts = visits.sum(axis=-1, keepdims=True) * available, visits, visits * cut_short
    levels = np.atleast_2d(tables.levels)[0]
    totals = [np.bincount(choices.ravel(), x.ravel(), len(levels)) for x in counts]
    return where | usage_row(levels, int(visits.sum()), np.array(totals, int))


def usage_row(levels: Any, decisions: int, counts: Any) -> dict[str, Any]:
    """From each choice's level, and how often it was available, chosen and cut short."""
    options = np.flatnonzero(levels)
    columns = options, np.asarray(levels)[options], *counts[:, options]
    named = zip(("choice", "level", "available", "chosen", "cut_short"), columns, strict=True)
    return {"decisions": decisions} | {name: x.tolist() for name, x in named}
