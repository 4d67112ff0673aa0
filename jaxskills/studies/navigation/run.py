"""Running a FraCOs study to its folder."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from rich.progress import Progress

from jaxskills import console, options, statistics
from jaxskills.statistics import Curves
from jaxskills.studies import report
from jaxskills.studies.navigation import transfer
from jaxskills.studies.navigation.cluster_plot import draw_clusters
from jaxskills.studies.navigation.plan import Plan
from jaxskills.studies.seeding import over_seeds, rotated
from jaxskills.timing import Stopwatch


class _Seed(NamedTuple):
    curves: dict[tuple[str, str], Curves]  # by setting and method
    usage: list[dict[str, Any]]
    levels: list[dict[str, Any]]


def run(plan: Plan, folder: Path, clock: Stopwatch) -> dict[str, Any]:
    """Run `plan`, write its files into `folder`, and return the summary."""
    with console.progress_bars() as bars:
        seeds = over_seeds(plan.seeds, _worker(plan, folder, clock, bars))
    levels = [level for seed in seeds for level in seed.levels]
    each_method = sum(target.budget * target.tasks for target in plan.targets.values())
    details = {
        "study": plan.name,
        "config": _describe(plan),
        "steps": {
            "discovery": sum(level["steps"] for level in levels),
            "learning": each_method * len(plan.methods) * len(plan.seeds),
        },
        "levels": levels,
        "option_usage": [row for seed in seeds for row in seed.usage],
    }
    curves = statistics.stack_seeds([seed.curves for seed in seeds], plan.targets, plan.methods)
    return report.write(folder, plan.seeds, curves, details, clock)


def _worker(
    plan: Plan, folder: Path, clock: Stopwatch, bars: Progress
) -> Callable[[Sequence[int]], list[_Seed]]:
    """The function that takes a group of seeds through the whole study."""
    levels = sum(sum(plan.depths(source).values()) for source in plan.sources) * len(plan.seeds)
    runs = len(plan.targets) * len(plan.methods) * len(plan.seeds)
    discovering = bars.add_task("Discovering levels", total=levels, visible=levels > 0)
    learning = bars.add_task("Learning new tasks", total=runs)

    def work(seeds: Sequence[int]) -> list[_Seed]:
        done = [_Seed({}, [], []) for _ in seeds]
        for source in rotated(plan.sources, seeds[0]):
            found = transfer.discover(
                plan, source, seeds, clock, lambda n: bars.advance(discovering, n)
            )
            for seed, families, record in zip(seeds, found, done, strict=True):
                for family, discovery in families.items():
                    record.levels.extend(keep(source, family, seed, discovery))
            for setting in rotated(plan.targets, seeds[0]):
                if plan.targets[setting].source == source:
                    test(setting, seeds, found, done)
        return done

    def keep(source: str, family: str, seed: int, found: transfer.Discovery) -> list[Any]:
        with clock("saving"):
            _save(folder / "options" / source / family / f"seed-{seed}", found)
        if seed == plan.seeds[0]:
            name = source if family == "fracos" else f"{source}-paper"
            with clock("figures"):
                draw_clusters(folder / f"clusters-{name}.png", *found)
        tasks, budget, success_return = plan.sources[source]
        rows = [
            {"source": source, "family": family, "seed": seed, "level": number}
            | {"options": int((level.fractures > 0).sum()), "why_empty": level.why_empty}
            | {"successful": int(episodes.successful(success_return).sum())}
            | {"steps": tasks * budget}
            for number, (_, episodes, level, _) in enumerate(found.rounds, start=1)
        ]
        for row in rows:
            if row["why_empty"]:
                message = "{source}, seed {seed}: {family} level {level} is empty: {why_empty}"
                bars.console.out(message.format(**row), highlight=False)
        return rows

    def test(setting: str, seeds: Sequence[int], found: list[Any], done: list[_Seed]) -> None:
        target = plan.targets[setting]
        each = zip(seeds, found, strict=True)
        streams = [transfer.trials(plan, setting, "test", *x, clock) for x in each]
        for batch in zip(*streams, strict=True):
            method, trials = batch[0][0], [trial for _, trial in batch]
            with clock("learning"):
                scored = transfer.learn(trials, target.learners[method], target.budget)
            for seed, trial, (curves, result), record in zip(
                seeds, trials, scored, done, strict=True
            ):
                record.curves[setting, method] = curves
                if method != "flat":
                    where = {"setting": setting, "method": method, "seed": seed}
                    record.usage.append(report.option_usage(trial.tables, result.visits, **where))
            bars.advance(learning, len(seeds))

    return work


def _save(path: Path, found: transfer.Discovery) -> None:
    sources = {
        "tasks": dataclasses.asdict(jax.device_get(found.tasks)),
        "rounds": [
            {"policies": policies, "trajectories": trajectories, "member": level.member}
            for policies, trajectories, level, _ in found.rounds
        ],
    }
    options.save(path, found.rounds[-1].options, sources)


def _describe(plan: Plan) -> dict[str, Any]:
    """The config as given, and every value that it was settled to."""
    return dataclasses.asdict(plan.config) | {
        "methods": plan.methods,
        "source_learner": vars(plan.source_learner),
        "fracos": vars(plan.discovery["fracos"]),
        "sources": {name: source._asdict() for name, source in plan.sources.items()},
        "settings": {
            name: target._asdict() | {"learners": {m: vars(x) for m, x in target.learners.items()}}
            for name, target in plan.targets.items()
        },
    }
