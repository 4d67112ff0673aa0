"""Running a Dec-Options study to its folder."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.progress import Progress

from jaxskills import console, options, plots, statistics
from jaxskills.agents.trajectories import follow_scores
from jaxskills.dec_options import SubPolicies, from_flax
from jaxskills.statistics import Curves
from jaxskills.studies import report
from jaxskills.studies.decomposition import figures, transfer
from jaxskills.studies.decomposition.plan import Plan
from jaxskills.studies.seeding import key_for, over_seeds, rotated
from jaxskills.timing import Stopwatch


class _Seed(NamedTuple):
    curves: dict[tuple[str, str], Curves]  # by setting and method
    cells: dict[tuple[str, str], np.ndarray]  # likewise, visits [periods, rows, cols]
    steps: list[int]
    sources: list[dict[str, Any]]
    usage: list[dict[str, Any]]


def run(plan: Plan, folder: Path, clock: Stopwatch) -> dict[str, Any]:
    """Run `plan`, write its files into `folder`, and return the summary."""
    with console.progress_bars() as bars:
        seeds = over_seeds(plan.seeds, _worker(plan, folder, clock, bars))
    curves = statistics.stack_seeds([seed.curves for seed in seeds], plan.targets, plan.methods)
    sources = [row for seed in seeds for row in seed.sources]
    details = {
        "study": plan.name,
        "config": _describe(plan),
        "steps": {
            "discovery": sum(sum(row["steps"]) for row in sources),
            "learning": sum(sum(seed.steps) for seed in seeds),
        },
        "sources": sources,
        "option_usage": [row for seed in seeds for row in seed.usage],
    }
    with clock("figures"):
        plots.learning_curves(folder / "curves-decisions.png", curves, against_decisions=True)
        for setting, target in plan.targets.items():
            cells = {m: sum(seed.cells[setting, m] for seed in seeds) for m in plan.methods}
            task = plan.study.test_task(setting)
            figures.draw_visits(folder / f"visits-{setting}.png", task, cells, target.budget)
    return report.write(folder, plan.seeds, curves, details, clock)


def _worker(
    plan: Plan, folder: Path, clock: Stopwatch, bars: Progress
) -> Callable[[Sequence[int]], list[_Seed]]:
    """The function that takes a group of seeds through the whole study."""
    env, count = plan.study.world(), len(plan.seeds)
    discovering = bars.add_task("Discovering options", total=len(plan.sources) * count)
    learning = bars.add_task(
        "Learning new tasks", total=len(plan.targets) * len(plan.methods) * count
    )
    shown = next((method for method in plan.methods if "dec-options" in method), plan.methods[0])

    def work(seeds: Sequence[int]) -> list[_Seed]:
        done = [_Seed({}, {}, [], [], []) for _ in seeds]
        for source in rotated(plan.sources, seeds[0]):
            found = transfer.discover(plan, source, seeds, clock)
            for seed, discovery, record in zip(seeds, found, done, strict=True):
                record.sources.append(keep(source, seed, discovery))
            bars.advance(discovering, len(seeds))
            for setting, target in plan.targets.items():
                if target.source == source:
                    for method in rotated(plan.methods, seeds[0]):
                        test(setting, method, seeds, found, done)
        return done

    def keep(source: str, seed: int, found: transfer.Discovery) -> dict[str, Any]:
        policies, episodes, attempts, steps = ([x[i] for x in found.sources] for i in range(4))
        notes = [
            f"source task {task} is left out: {attempts[task - 1]} attempts did not solve it"
            for task, policy in enumerate(policies, start=1)
            if policy is None
        ]
        lengths = {}
        for family, chosen in found.options.items():
            if family != "flat":
                lengths[family] = np.extract(chosen.levels, getattr(chosen, "lengths", [])).tolist()
                notes += [] if lengths[family] else [f"{family} has no options"]
            if isinstance(chosen, SubPolicies):
                with clock("saving"):
                    path = folder / "options" / source / family / f"seed-{seed}"
                    options.save(path, chosen, {"policies": policies, "trajectories": episodes})
        for note in notes:
            bars.console.out(f"{source}, seed {seed}: {note}", highlight=False)
        counts = {"attempts": attempts, "steps": steps, "option_lengths": lengths, "notes": notes}
        return {"source": source, "seed": seed} | counts

    def test(
        setting: str, method: str, seeds: Sequence[int], found: list[Any], done: list[_Seed]
    ) -> None:
        target, task = plan.targets[setting], plan.study.test_task(setting)
        with clock("tables"):
            sets = [discovery.options[method.split("/")[1]] for discovery in found]
            tables = jax.device_get(
                [options.tabulate(env, task, x, plan.config.gamma) for x in sets]
            )
        with clock("learning"):
            keys = [key_for(seed, setting, "test") for seed in seeds]
            learned = transfer.learn(keys, tables, target.learners[method], target.budget)
        for seed, table, (curves, result), record in zip(seeds, tables, learned, done, strict=True):
            visits = np.asarray(result.visits)
            record.curves[setting, method] = curves
            record.steps.append(int(result.steps))
            with clock("figures"):
                record.cells[setting, method] = figures.cell_visits(env, task, table, visits)
                if (seed, method) == (plan.seeds[0], shown):
                    episode = follow_scores(table, from_flax(result.params).scores_of(table.obs))
                    title = f"{method}, {setting}, seed {seed}"
                    figures.draw_episode(
                        folder / f"episode-{setting}.png", env, task, table, episode, title
                    )
            if not method.endswith("flat"):
                where = {"setting": setting, "method": method, "seed": seed}
                record.usage.append(report.option_usage(table, visits.sum(axis=0), **where))
        bars.advance(learning, len(seeds))

    return work


def _describe(plan: Plan) -> dict[str, Any]:
    """The config as given, and every value that it was settled to."""
    return dataclasses.asdict(plan.config) | {
        "methods": plan.methods,
        "dec_options": vars(plan.selection),
        "sources": {k: x._asdict() | {"learner": vars(x.learner)} for k, x in plan.sources.items()},
        "settings": {
            name: target._asdict() | {"learners": {m: vars(x) for m, x in target.learners.items()}}
            for name, target in plan.targets.items()
        },
    }
