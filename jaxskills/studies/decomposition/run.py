"""Running a Dec-Options study to its folder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.progress import Progress

from jaxskills import console, plots, statistics
from jaxskills.agents.training import Result
from jaxskills.agents.trajectories import follow_scores
from jaxskills.dec_options import from_flax
from jaxskills.inspection import list_options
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
        for setting in plan.targets:
            cells = {m: sum(seed.cells[setting, m] for seed in seeds) for m in plan.methods}
            task = plan.study.test_task(setting)
            figures.draw_visits(folder / f"visits-{setting}.png", task, cells)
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
            found = dict(zip(seeds, transfer.discover(plan, source, seeds, clock), strict=True))
            bars.advance(discovering, len(seeds))
            for setting in (name for name, x in plan.targets.items() if x.source == source):
                for family in rotated(plan.families, seeds[0]):
                    test(setting, family, found, done)
            for (seed, discovery), record in zip(found.items(), done, strict=True):
                record.sources.append({"source": source, "seed": seed} | _account(discovery))
                for note in record.sources[-1]["notes"]:
                    bars.console.out(f"{source}, seed {seed}: {note}", highlight=False)
                with clock("saving"):
                    save(source, seed, discovery)
        return done

    def save(source: str, seed: int, found: transfer.Discovery) -> None:
        policies = [x.policy for x in found.sources]
        episodes = [x.trajectories for x in found.sources]
        for family, chosen in found.options.items():
            if np.any(chosen.levels) and not family.startswith("random-"):
                sources = {"policies": policies, "trajectories": episodes}
                report.save(folder, source, family, seed, chosen, sources, bars)

    def test(setting: str, family: str, found: dict[int, Any], done: list[_Seed]) -> None:
        """Each learner that the family has, on the same tables."""
        task = plan.study.test_task(setting)
        with clock("tables"):
            tables = {x: transfer.table_for(plan, family, x, found[x], task) for x in found}
            tables = jax.device_get(tables)
        for method in (x for x in plan.methods if family_of(x) == family):
            learner = plan.targets[setting].learners[method]
            trials = [
                transfer.Trial(x, found[x], key_for(x, setting, "test"), tables[x], learner)
                for x in found
            ]
            learned = transfer.learn(plan, setting, method, trials, clock)
            for trial, (curves, result), record in zip(trials, learned, done, strict=True):
                record.curves[setting, method] = curves
                keep(setting, method, task, trial, result, record)
            bars.advance(learning, len(trials))

    def keep(
        setting: str, method: str, task: Any, trial: transfer.Trial, result: Result, record: _Seed
    ) -> None:
        seed, table, visits = trial.seed, trial.table, np.asarray(result.visits)
        where = {"setting": setting, "method": method, "seed": seed}
        title = f"{method}, {setting}, seed {seed}"
        record.steps.append(int(result.steps))
        if table.levels.any():
            record.usage.append(report.option_usage(table, visits.sum(axis=0), **where))
        if result.diverged:
            record.diverged.append(where)
            bars.console.out(f"{title} diverged, and stopped learning", highlight=False)
        with clock("figures"):
            record.cells[setting, method] = figures.cell_visits(env, task, table, visits)
            if seed == plan.seeds[0] and method in shown and not result.diverged:
                episode = follow_scores(table, from_flax(result.params).scores_of(table.obs))
                path = folder / f"episode-{setting}.png"
                figures.draw_episode(path, env, task, table, episode, title)

    return work


def _account(found: transfer.Discovery) -> dict[str, Any]:
    """What became of a seed's source tasks, with notes on all that went wrong."""
    notes = [
        f"source task {task} is left out: {x.attempts or 'earlier'} attempts did not solve it"
        for task, x in enumerate(found.sources, start=1)
        if x.policy is None
    ]
    lengths, carried = {}, {}
    for family, chosen in found.options.items():
        lengths[family] = [row.get("length") for row in list_options(chosen)]
        if not lengths[family]:
            notes.append(f"{family} has no options")
    for (family, *_), (_, attempts, solved, steps) in found.carried.items():
        carried[family] = {"attempts": attempts, "solved": solved, "steps": steps}
        if unsolved := solved.count(False):
            notes.append(f"{family} leaves out {unsolved} source tasks that it did not solve")
    return {
        "attempts": [x.attempts for x in found.sources],
        "steps": [x.steps for x in found.sources],
        "option_lengths": lengths,
        "carried": carried,
        "notes": notes,
    }
