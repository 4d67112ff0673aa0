"""Running a FraCOs study to its folder."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.progress import Progress

from jaxskills import console, files, machines
from jaxskills.fracos.discovery import Round
from jaxskills.studies import dispatch, report
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.navigation import transfer
from jaxskills.studies.navigation.cluster_plot import draw_clusters
from jaxskills.studies.navigation.plan import Plan
from jaxskills.studies.seeding import rotated
from jaxskills.timing import Stopwatch


def describe(plan: Plan) -> dict[str, Any]:
    return report.describe(
        plan,
        max_steps=plan.max_steps,
        source_learner=vars(plan.source_learner),
        fracos=vars(plan.discovery["fracos"]),
        sources={name: source._asdict() for name, source in plan.sources.items()},
    )


def learn(plan: Plan, folder: Path, store: Store, clock: Stopwatch) -> None:
    """Do this process's share of what `store` lacks."""
    with console.progress_bars() as bars:
        work = _worker(plan, folder, store, clock, bars)
        dispatch.over_seeds(plan.seeds, work, plan.bytes_per_seed, plan.config.memory)


def write(plan: Plan, folder: Path, store: Store, clock: Stopwatch) -> None:
    """Write the results, once `store` has them all."""
    curves, pieces = report.gather(plan, store)
    each_seed = [(source, seed) for seed in plan.seeds for source in plan.sources]
    levels = [
        row
        for source, seed in each_seed
        for family, depth in plan.depths(source).items()
        for row in store.need(("levels", source, f"{family}-{depth}", seed))
    ]
    each_method = sum(target.budget * target.tasks for target in plan.targets.values())
    details = {
        "study": plan.name,
        "config": describe(plan),
        "steps": {
            "discovery": sum(transfer.discovery_steps(plan, *x) for x in each_seed),
            "learning": each_method * len(plan.methods) * len(plan.seeds),
        },
        "levels": levels,
        "option_usage": [x["usage"] for x in pieces.values() if x["usage"]],
    }
    report.write(folder, plan.seeds, curves, details, clock, partial(transfer.cost, plan))


def _worker(
    plan: Plan, folder: Path, store: Store, clock: Stopwatch, bars: Progress
) -> Callable[[Sequence[int]], None]:
    """The function that takes a group of seeds through the whole study."""
    count = len(machines.share(plan.seeds))
    levels = sum(sum(plan.depths(source).values()) for source in plan.sources) * count
    discovering = bars.add_task("Discovering levels", total=levels, visible=levels > 0)
    learning = bars.add_task(
        "Learning new tasks", total=len(plan.targets) * len(plan.methods) * count
    )

    def work(group: Sequence[int]) -> None:
        for source in rotated(plan.sources, group[0]):
            settings = [
                x for x in rotated(plan.targets, group[0]) if plan.targets[x].source == source
            ]
            curves = [
                ("curves", setting, method) for setting in settings for method in plan.methods
            ]
            depths = plan.depths(source)
            records = [("levels", source, f"{family}-{depth}") for family, depth in depths.items()]
            seeds = store.lacking([*curves, *records], group)
            bars.advance(discovering, (len(group) - len(seeds)) * sum(depths.values()))
            bars.advance(learning, (len(group) - len(seeds)) * len(curves))
            if not seeds:
                continue
            found = transfer.discover(
                plan, source, seeds, clock, store, partial(bars.advance, discovering)
            )
            for seed, discovery in zip(seeds, found, strict=True):
                for method, chosen in discovery.sets.items():
                    with clock("saving"):
                        report.save(
                            folder, source, method, seed, chosen, _sources(discovery, []), bars
                        )
                for family, depth in depths.items():
                    rows = keep(source, family, seed, discovery)
                    store.put(("levels", source, f"{family}-{depth}", seed), rows)
            for setting in settings:
                test(setting, seeds, found)

    def keep(source: str, family: str, seed: int, found: transfer.Discovery) -> list[Any]:
        rounds, tasks = found.hierarchies[family], found.tasks
        assert tasks is not None
        with clock("saving"):
            report.save(
                folder, source, family, seed, rounds[-1].options, _sources(found, rounds), bars
            )
        if seed == plan.seeds[0]:
            name = source if family == "fracos" else f"{source}-paper"
            with clock("figures"), files.replacing(folder / f"clusters-{name}.png") as path:
                draw_clusters(path, tasks, rounds)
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

    def test(setting: str, seeds: Sequence[int], found: list[transfer.Discovery]) -> None:
        target = plan.targets[setting]
        trials = {
            x: transfer.trials(plan, setting, "test", x, y, clock)
            for x, y in zip(seeds, found, strict=True)
        }

        def scored(method: str, some: list[int]) -> list[dict[str, Any]]:
            batch = [trials[seed](method) for seed in some]
            with clock("learning"):
                learned = transfer.learn(
                    plan, method, batch, target.learners[method], target.budget
                )
            pieces = []
            for seed, (_, tables, _), (curves, result) in zip(some, batch, learned, strict=True):
                where = {"setting": setting, "method": method, "seed": seed}
                usage = (
                    report.option_usage(tables, result.visits, **where)
                    if np.any(tables.levels)
                    else None
                )
                pieces.append({"curves": tuple(curves), "usage": usage})
            return pieces

        for method in plan.methods:
            store.each(("curves", setting, method), seeds, partial(scored, method))
            bars.advance(learning, len(seeds))

    return work


def _sources(found: transfer.Discovery, rounds: list[Round]) -> dict[str, Any]:
    """What a set is saved with. Without any rounds of FraCOs, that is the first pass."""
    passes = [x.solved._asdict() | {"member": x.level.member} for x in rounds]
    return {
        "tasks": vars(jax.device_get(found.tasks)),
        "rounds": passes or [found.solved[0]._asdict()],
    }
