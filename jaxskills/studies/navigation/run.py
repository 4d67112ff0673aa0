"""Running a FraCOs study to its folder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.progress import Progress

from jaxskills import console, statistics
from jaxskills.fracos.discovery import Round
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
    source_steps: list[int]


def run(plan: Plan, folder: Path, clock: Stopwatch) -> dict[str, Any]:
    """Run `plan`, write its files into `folder`, and return the summary."""
    with console.progress_bars() as bars:
        seeds = over_seeds(plan.seeds, _worker(plan, folder, clock, bars))
    levels = [level for seed in seeds for level in seed.levels]
    each_method = sum(target.budget * target.tasks for target in plan.targets.values())
    details = {
        "study": plan.name,
        "config": report.describe(
            plan,
            max_steps=plan.max_steps,
            source_learner=vars(plan.source_learner),
            fracos=vars(plan.discovery["fracos"]),
            sources={name: source._asdict() for name, source in plan.sources.items()},
        ),
        "steps": {
            "discovery": sum(sum(seed.source_steps) for seed in seeds),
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
        done = [_Seed({}, [], [], []) for _ in seeds]
        for source in rotated(plan.sources, seeds[0]):
            found = transfer.discover(
                plan, source, seeds, clock, lambda n: bars.advance(discovering, n)
            )
            for seed, discovery, record in zip(seeds, found, done, strict=True):
                record.source_steps.extend(discovery.steps)
                for family in discovery.hierarchies:
                    record.levels.extend(keep(source, family, seed, discovery))
                for method, chosen in discovery.sets.items():
                    with clock("saving"):
                        report.save(
                            folder, source, method, seed, chosen, _sources(discovery, []), bars
                        )
            for setting in rotated(plan.targets, seeds[0]):
                if plan.targets[setting].source == source:
                    test(setting, seeds, found, done)
        return done

    def keep(source: str, family: str, seed: int, found: transfer.Discovery) -> list[Any]:
        rounds, tasks = found.hierarchies[family], found.tasks
        assert tasks is not None
        with clock("saving"):
            report.save(
                folder, source, family, seed, rounds[-1].options, _sources(found, rounds), bars
            )
        if seed == plan.seeds[0]:
            name = source if family == "fracos" else f"{source}-paper"
            with clock("figures"):
                draw_clusters(folder / f"clusters-{name}.png", tasks, rounds)
        success_return = plan.sources[source].success_return
        rows = [
            {"source": source, "family": family, "seed": seed, "level": number}
            | {"options": int((level.fractures > 0).sum()), "why_empty": level.why_empty}
            | {"successful": int(solved.trajectories.successful(success_return).sum())}
            for number, (solved, level, _) in enumerate(rounds, start=1)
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
                scored = transfer.learn(
                    plan, method, trials, target.learners[method], target.budget
                )
            for seed, trial, (curves, result), record in zip(
                seeds, trials, scored, done, strict=True
            ):
                record.curves[setting, method] = curves
                if np.any(trial.tables.levels):
                    where = {"setting": setting, "method": method, "seed": seed}
                    record.usage.append(report.option_usage(trial.tables, result.visits, **where))
            bars.advance(learning, len(seeds))

    return work


def _sources(found: transfer.Discovery, rounds: list[Round]) -> dict[str, Any]:
    """What a set is saved with. Without any rounds of FraCOs, that is the first pass."""
    passes = [x.solved._asdict() | {"member": x.level.member} for x in rounds]
    return {
        "tasks": vars(jax.device_get(found.tasks)),
        "rounds": passes or [found.solved[0]._asdict()],
    }
