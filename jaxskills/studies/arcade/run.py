"""Running the arcade study to its folder."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from envs_jax import procgen
from jaxskills import console, files, plots, statistics
from jaxskills.results import Results
from jaxskills.studies import dispatch, report
from jaxskills.studies.arcade import estimate, jobs
from jaxskills.studies.arcade.plan import LEVELS, Plan
from jaxskills.studies.checkpoints import Store
from jaxskills.timing import Stopwatch


def describe(plan: Plan) -> dict[str, Any]:
    return report.describe(
        plan,
        gamma=plan.gamma,
        warmup=plan.warmup,
        warmup_learner=vars(plan.warmup_learner),
        discovered={family: vars(x) for family, x in plan.discovery.items()},
    )


def learn(plan: Plan, folder: Path, store: Store, clock: Stopwatch) -> None:
    """Do this process's share of what `store` lacks."""
    todo = list(jobs.lacking(plan, folder, store))
    named = [(x.game, f"{y} warm-up") for x in todo for y in x.warm_ups]
    named = [] if plan.config.source_from else named
    named += [(x.game, y) for x in todo for y in x.methods]
    workers = estimate.workers(plan)
    if named:
        with clock("estimating"):
            print(estimate.describe(plan, named, workers), flush=True)
    with console.progress_bars() as bars:
        total = sum(estimate.steps(plan, name) for _, name in named)
        advance = partial(bars.advance, bars.add_task("Primitive steps", total=total))
        ordered = jobs.in_order(plan, todo, folder, store, bars, advance)
        dispatch.run_all(jobs.on_devices(ordered), workers)


def write(plan: Plan, folder: Path, store: Store, clock: Stopwatch) -> None:
    """Write the results, once `store` has them all."""
    curves, pieces = report.gather(plan, store)
    # A game's settings share their runs.
    runs = {(x["run"]["game"], m, seed): x["run"] for (_, m, seed), x in pieces.items()}.values()
    names = product(plan.games, plan.discovery, plan.seeds)
    warm_ups = [store.need(("warm-up", *name)) for name in names]
    panels, returns = _normalised(plan, curves), {}
    for setting, rows in curves.items():
        finals = {method: x.returns[..., -1].mean(axis=1) for method, x in rows.items()}
        random = [pieces[setting, plan.methods[0], seed]["random"] for seed in plan.seeds]
        finals["random"] = np.array(random)
        returns[setting] = {name: _estimate(x[:, None], np.mean) for name, x in finals.items()}
    for title, panel in panels.items():
        returns[title] = {m: _estimate(x[..., -1], statistics.iqm) for m, (_, x) in panel.items()}
    with clock("figures"), files.replacing(folder / "normalised.png") as path:
        plots.normalised_returns(path, panels)

    def where(run: dict[str, Any]) -> dict[str, Any]:
        return {name: run[name] for name in ("game", "method", "seed")}

    details = {
        "study": plan.name,
        "config": describe(plan),
        "returns": returns,
        "steps": {
            "discovery": sum(x["steps"] for x in warm_ups),
            "learning": sum(x["steps"] for x in runs),
        },
        "warm_ups": warm_ups,
        "diverged": [where(x) for x in runs if x["diverged"]],
        "option_usage": [where(x) | x["usage"] for x in runs if x["usage"]["choice"]],
    }
    report.write(folder, plan.seeds, curves, details, clock)


def _normalised(plan: Plan, curves: Results) -> dict[str, dict[str, tuple[Any, Any]]]:
    """For each kind of levels and method, its steps and scores, [seeds, games, evaluations]."""
    panels: dict[str, dict[str, tuple[Any, Any]]] = {}
    for (kind, levels), method in product(LEVELS.items(), plan.methods):
        each = {x.game: curves[k][method] for k, x in plan.targets.items() if x.levels == levels}
        if each:
            scores = [procgen.GAMES[k].normalised(x.returns.mean(axis=1)) for k, x in each.items()]
            steps = next(iter(each.values())).steps
            panels.setdefault(f"normalised-{kind}", {})[method] = steps, np.stack(scores, axis=1)
    return panels


def _estimate(scores: Any, statistic: Callable[..., Any]) -> dict[str, Any]:
    """Of [seeds, games], with an interval from a bootstrap within each game."""
    interval = statistics.stratified_interval(scores, statistic)
    return {"value": float(statistic(scores.ravel())), "interval": np.asarray(interval).tolist()}
