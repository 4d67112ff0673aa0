"""The files that every study leaves, and what goes into them."""

import json
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxskills
from jaxskills import hardware, plots, results, statistics
from jaxskills.options import Table
from jaxskills.studies.config import baseline_of
from jaxskills.timing import Stopwatch

_PACKAGES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "gymnax",
    "hdbscan",
    "numpy",
    "orbax-checkpoint",
    "scipy",
)


def write(
    folder: Path,
    seeds: Sequence[int],
    curves: results.Results,
    details: dict[str, Any],
    clock: Stopwatch,
) -> dict[str, Any]:
    """Write the curves, their figure and the summary, which takes in a study's own `details`."""
    with clock("saving"):
        results.write_curves(folder / "curves.csv", curves, seeds)
        results.write_tensorboard(folder / "tensorboard", curves)
    with clock("figures"):
        plots.learning_curves(folder / "curves.png", curves)
    with clock("statistics"):
        table = {
            setting: {m: statistics.summarise(x, rows.get(baseline_of(m))) for m, x in rows.items()}
            for setting, rows in curves.items()
        }
    summary = {
        "statistics": table,
        "versions": {"python": platform.python_version(), "jaxskills": jaxskills.__version__}
        | {name: metadata.version(name) for name in _PACKAGES},
        "device": {"kind": jax.devices()[0].device_kind, "cpu_cores": hardware.cores()},
        "seconds": {"total": clock.elapsed(), "phases": clock.seconds},
        **details,
    }
    (folder / "summary.json").write_text(json.dumps(summary, indent=1), encoding="utf-8")
    return summary


def option_usage(tables: Table, visits: Any, **where: Any) -> dict[str, Any]:
    """For each option, the decisions at which it was available, was chosen and was cut short.

    `visits` has the shape of the tables' entries, which may or may not have an axis of tasks.
    """
    available, choices = np.asarray(tables.available), np.asarray(tables.choices)
    counts = {
        "available": visits.sum(axis=-1, keepdims=True) * available,
        "chosen": visits,
        "cut_short": visits * np.asarray(tables.outcome.cut_short),
    }
    levels = np.atleast_2d(tables.levels)[0]
    options = np.flatnonzero(levels)
    columns = {"choice": options, "level": levels[options]}
    for name, count in counts.items():
        columns[name] = np.bincount(choices.ravel(), count.ravel(), len(levels))[options].astype(
            int
        )
    return where | {"decisions": int(visits.sum())} | {k: x.tolist() for k, x in columns.items()}
