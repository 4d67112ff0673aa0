"""From a config to a finished folder. JAX loads only once there is a plan to make."""

import dataclasses
import importlib
import json
import os
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from jaxskills import files, machines
from jaxskills.names import check_name
from jaxskills.studies.config import STUDIES, Config
from jaxskills.timing import Stopwatch


class Resumable(NamedTuple):
    """Work that keeps what it has finished."""

    run: Callable[[], Any]
    advice: str  # on how to go on, should it stop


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
    work = prepare(study, STUDIES[study].config(**config), out, overwrite, tuned, Stopwatch())
    summary: dict[str, Any] = work.run()
    return summary


def module(study: str, name: str) -> Any:
    """The study's `plan`, `run` or `tuning`."""
    return importlib.import_module(f"jaxskills.studies.{STUDIES[study].package}.{name}")


def advice(out: Path) -> str:
    flag = f"--out {shlex.quote(str(out))}"
    return f"Finished work is kept: run the same command with {flag} to go on"


def identity(plan: Any) -> dict[str, Any]:
    """What must be the same for a run to go on from another's work."""
    from jaxskills.studies import report

    return report.identity(plan, module(plan.name, "run").describe(plan))


def prepare(
    study: str,
    config: Config,
    out: Path | None,
    overwrite: bool,
    tuned: Path | None,
    clock: Stopwatch,
) -> Resumable:
    """Check all that was asked for, claim the folder, and return the work to do."""
    from jaxskills import console, results
    from jaxskills.studies import folder
    from jaxskills.studies.checkpoints import Store

    make_plan, running = module(study, "plan").make_plan, module(study, "run")
    plan = make_plan(study, config, tuned)
    if out is None and machines.count() > 1:
        raise ValueError("several processes need an --out that they all see")
    root = files.make_folder(out, study)
    with ExitStack() as stack, machines.leader_first():
        folder.check_usable(root, overwrite)
        stack.enter_context(folder.held(root / folder.CHECKPOINTS))
        place = folder.workplace(root, overwrite)
        checkpoints = place / folder.CHECKPOINTS
        folder.agree(checkpoints, identity(plan), overwrite, folder.results_in(place))
        if (place / "summary.json").exists():
            finished = results.read_summary(place)["config"]
            plan = make_plan(study, _widened(plan, finished, place), tuned)
            folder.agree(checkpoints, identity(plan), False)  # the wider plan has settled more
        folder.tidy(place)
        lock = stack.pop_all()

    def work() -> dict[str, Any]:
        with lock:
            clock.seconds["starting"] = clock.elapsed()
            store = Store(checkpoints, clock)
            settled = _with_all_tuned(plan, tuned, place, store, clock)
            running.learn(settled, place, store, clock)
            if machines.leads():
                running.write(settled, place, store, clock)
                folder.publish(root)
            machines.meet()
            summary = results.read_summary(root)
        if machines.leads():
            console.print_summary(summary)
            print(f"Results are in {root}")
        return summary

    return Resumable(work, advice(root))


def _widened(plan: Any, then: dict[str, Any], place: Path) -> Config:
    """The config with a finished run's seeds, methods and settings too, so that none is lost."""
    old = range(then["first_seed"], then["first_seed"] + then["seeds"])
    first, end = min(old.start, plan.seeds.start), max(old.stop, plan.seeds.stop)
    if end - first > len(old) + len(plan.seeds):
        raise ValueError(
            f"{place} has the seeds {old.start} to {old.stop - 1}, and those from "
            f"{plan.seeds.start} would leave a gap; choose another --out, or pass --overwrite"
        )
    wider: dict[str, Any] = {"first_seed": first, "seeds": end - first}
    if not set(then["methods"]) <= set(plan.methods):
        wider["methods"] = tuple(dict.fromkeys((*then["methods"], *plan.methods)))
    if not set(then["settings"]) <= set(plan.targets):
        wider |= plan.config.asking_for(tuple(dict.fromkeys((*then["settings"], *plan.targets))))
    config: Config = dataclasses.replace(plan.config, **wider)
    return config


def _with_all_tuned(
    plan: Any, tuned: Path | None, place: Path, store: Any, clock: Stopwatch
) -> Any:
    """Give a user's own methods the tuning that ours had, and keep its result with the run."""
    if not plan.untuned:
        return plan
    tuning = module(plan.name, "tuning")
    subset = plan._replace(methods=plan.untuned, seeds=range(STUDIES[plan.name].tuning_seeds))
    with clock("tuning"):
        found = tuning.tune(subset, tuning.points(subset), tuning.HALVING, store)
    files.write_text(place / "tuned.json", json.dumps(found, indent=1))
    return module(plan.name, "plan").make_plan(plan.name, plan.config, tuned, place / "tuned.json")
