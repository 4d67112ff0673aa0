"""From a config to a finished folder. JAX loads only once there is a plan to make."""

import importlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxskills.studies.config import STUDIES, Config, check_name
from jaxskills.timing import Stopwatch


def run(
    study: str,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    tuned: str | os.PathLike[str] | None = None,
    **config: Any,
) -> dict[str, Any]:
    """Run a study as its command does, and return the summary.

    Args:
        config: The command's flags, such as `seeds=3`. Those of a learner or a method go in a
            dict, such as `learner={"alpha": 0.5}`, and your own methods in `discovery={name: f}`.
    """
    check_name("study", study, STUDIES)
    for name in config:
        check_name("setting", name, STUDIES[study].config.__dataclass_fields__)
    out, tuned = (None if path is None else Path(path) for path in (out, tuned))
    return prepare(study, STUDIES[study].config(**config), out, overwrite, tuned, Stopwatch())()


def module(study: str, name: str) -> Any:
    """The study's `plan`, `run` or `tuning`."""
    return importlib.import_module(f"jaxskills.studies.{STUDIES[study].package}.{name}")


def prepare(
    study: str,
    config: Config,
    out: Path | None,
    overwrite: bool,
    tuned: Path | None,
    clock: Stopwatch,
) -> Callable[[], dict[str, Any]]:
    """Check all that was asked for, claim the folder, and return the work to do."""
    from jaxskills import console, results

    plan = module(study, "plan").make_plan(study, config, tuned)
    folder, staging = results.claim(out, study, overwrite)

    def work() -> dict[str, Any]:
        with results.publishing(folder, staging):
            run = module(study, "run").run
            clock.seconds["starting"] = clock.elapsed()
            summary: dict[str, Any] = run(
                _with_all_tuned(plan, tuned, staging, clock), staging, clock
            )
        console.print_table(summary["statistics"])
        console.print_times(**summary["seconds"])
        print(f"Results are in {folder}")
        return summary

    return work


def _with_all_tuned(plan: Any, tuned: Path | None, folder: Path, clock: Stopwatch) -> Any:
    """Give a user's own methods the tuning that ours had, and keep its result with the run."""
    if not plan.untuned:
        return plan
    tuning = module(plan.name, "tuning")
    subset = plan._replace(methods=plan.untuned, seeds=range(STUDIES[plan.name].tuning_seeds))
    with clock("tuning"):
        found = tuning.tune(subset, tuning.points(subset), tuning.HALVING)
    (folder / "tuned.json").write_text(json.dumps(found, indent=1), encoding="utf-8")
    return module(plan.name, "plan").make_plan(plan.name, plan.config, tuned, folder / "tuned.json")
