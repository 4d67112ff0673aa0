"""Running a Dec-Options study to its folder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.progress import Progress

from jaxskills import console, plots, statistics
from jaxskills.agents.trajectories import follow_scores
from jaxskills.dec_options import from_flax
from jaxskills.statistics import Curves
from jaxskills.studies import report
from jaxskills.studies.config import family_of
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
    diverged: list[dict[str, Any]]


def run(plan: Plan, folder: Path, clock: Stopwatch) -> dict[str, Any]:
    """Run `plan`, write its files into `folder`, and return the summary."""
    with console.progress_bars() as bars:
        seeds = over_seeds(plan.seeds, _worker(plan, folder, clock, bars))
    curves = statistics.stack_seeds([seed.curves for seed in seeds], plan.targets, plan.methods)
    sources = [row for seed in seeds for row in seed.sources]
    details = {
        "study": plan.name,
        "config": report.describe(
            plan,
            dec_options=vars(plan.selection),
            sources={
                k: x._asdict() | {"learner": vars(x.learner)} for k, x in plan.sources.items()
            },
        ),
        "steps": {
            "discovery": sum(sum(row["steps"]) for row in sources),
            "carrying": sum(x["steps"] for row in sources for x in row["carried"].values()),
            "learning": sum(sum(seed.steps) for seed in seeds),
        },
        "sources": sources,
        "diverged": [row for seed in seeds for row in seed.diverged],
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
    drawable = [
        x for x in plan.methods if family_of(x) not in (*transfer.CARRIERS, "option-critic")
    ]
    shown = sorted(drawable, key=lambda method: "dec-options" not in method)[:1]

    def work(seeds: Sequence[int]) -> list[_Seed]:
        done = [_Seed({}, {}, [], [], [], []) for _ in seeds]
        for source in rotated(plan.sources, seeds[0]):
            found = transfer.discover(plan, source, seeds, clock)
            bars.advance(discovering, len(seeds))
            for setting in (name for name, x in plan.targets.items() if x.source == source):
                task = plan.study.test_task(setting)
                for family in rotated(plan.families, seeds[0]):
                    with clock("tables"):
                        tables = [
                            transfer.table_for(plan, family, *x, task)
                            for x in zip(seeds, found, strict=True)
                        ]
                        tables = jax.device_get(tables)
                    for method in (x for x in plan.methods if family_of(x) == family):
                        learner = plan.targets[setting].learners[method]
                        each = zip(seeds, found, tables, strict=True)
                        test(
                            setting,
                            method,
                            [
                                transfer.Trial(s, x, key_for(s, setting, "test"), t, learner)
                                for s, x, t in each
                            ],
                            done,
                        )
            for seed, discovery, record in zip(seeds, found, done, strict=True):
                record.sources.append(keep(source, seed, discovery))
        return done

    def keep(source: str, seed: int, found: transfer.Discovery) -> dict[str, Any]:
        policies, episodes, attempts, steps = ([x[i] for x in found.sources] for i in range(4))
        notes = [
            f"source task {task} is left out: {attempts[task - 1] or 'earlier'} attempts did not "
            "solve it"
            for task, policy in enumerate(policies, start=1)
            if policy is None
        ]
        lengths, carried = {}, {}
        for family, chosen in found.options.items():
            real = np.flatnonzero(chosen.levels)
            lengths[family] = [
                row.get("length") for k, row in enumerate(chosen.describe()) if k in real
            ]
            notes += [] if len(real) else [f"{family} has no options"]
            if len(real) and not family.startswith("random-"):
                with clock("saving"):
                    report.save(
                        folder,
                        source,
                        family,
                        seed,
                        chosen,
                        {"policies": policies, "trajectories": episodes},
                        bars,
                    )
        for (family, *_), (_, tries, solved, its_steps) in found.carried.items():
            carried[family] = {"attempts": tries, "solved": solved, "steps": its_steps}
            if not all(solved):
                notes.append(
                    f"{family} solved {sum(solved)} of {len(solved)} source tasks, and leaves out "
                    "the rest"
                )
        for note in notes:
            bars.console.out(f"{source}, seed {seed}: {note}", highlight=False)
        counts = {"attempts": attempts, "steps": steps, "option_lengths": lengths, "notes": notes}
        return {"source": source, "seed": seed, "carried": carried} | counts

    def test(setting: str, method: str, trials: list[transfer.Trial], done: list[_Seed]) -> None:
        task, learned = (
            plan.study.test_task(setting),
            transfer.learn(plan, setting, method, trials, clock),
        )
        for (seed, _, _, table, _), (curves, result), record in zip(
            trials, learned, done, strict=True
        ):
            visits, where = (
                np.asarray(result.visits),
                {"setting": setting, "method": method, "seed": seed},
            )
            record.curves[setting, method] = curves
            record.steps.append(int(result.steps))
            if result.diverged:
                record.diverged.append(where)
                bars.console.out(
                    f"{setting}, seed {seed}: {method} diverged, and stopped learning",
                    highlight=False,
                )
            with clock("figures"):
                record.cells[setting, method] = figures.cell_visits(env, task, table, visits)
                if seed == plan.seeds[0] and method in shown and not result.diverged:
                    episode = follow_scores(table, from_flax(result.params).scores_of(table.obs))
                    path, title = (
                        folder / f"episode-{setting}.png",
                        f"{method}, {setting}, seed {seed}",
                    )
                    figures.draw_episode(path, env, task, table, episode, title)
            if table.levels.any():
                record.usage.append(report.option_usage(table, visits.sum(axis=0), **where))
        bars.advance(learning, len(trials))

    return work
