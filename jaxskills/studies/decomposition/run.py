"""Running a Dec-Options study to its folder."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.progress import Progress

from jaxskills import console, files, machines, plots
from jaxskills.agents.training import Result
from jaxskills.agents.trajectories import follow_scores
from jaxskills.dec_options import from_flax
from jaxskills.inspection import list_options
from jaxskills.names import family_of
from jaxskills.options import Table
from jaxskills.studies import dispatch, report
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.decomposition import figures, transfer
from jaxskills.studies.decomposition.plan import Plan
from jaxskills.studies.seeding import key_for, rotated
from jaxskills.timing import Stopwatch


def describe(plan: Plan) -> dict[str, Any]:
    sources = {k: x._asdict() | {"learner": vars(x.learner)} for k, x in plan.sources.items()}
    return report.describe(plan, dec_options=vars(plan.selection), sources=sources)


def learn(plan: Plan, folder: Path, store: Store, clock: Stopwatch) -> None:
    """Do this process's share of what `store` lacks."""
    with console.progress_bars() as bars:
        work = _worker(plan, folder, store, clock, bars)
        dispatch.over_seeds(plan.seeds, work, plan.bytes_per_seed, plan.config.memory)


def write(plan: Plan, folder: Path, store: Store, clock: Stopwatch) -> None:
    """Write the results, once `store` has them all."""
    curves, pieces = report.gather(plan, store)
    accounts = defaultdict(list)
    for (setting, _, seed), piece in pieces.items():
        accounts[seed, plan.targets[setting].source].append(piece["account"])
    sources: list[dict[str, Any]] = [
        {"source": source, "seed": seed} | _merged(accounts[seed, source])
        for seed, source in product(plan.seeds, plan.sources)
    ]
    details = {
        "study": plan.name,
        "config": describe(plan),
        "steps": {
            "discovery": sum(sum(row["steps"]) for row in sources),
            "carrying": sum(x["steps"] for row in sources for x in row["carried"].values()),
            "learning": sum(x["steps"] for x in pieces.values()),
        },
        "sources": sources,
        "diverged": [x["diverged"] for x in pieces.values() if x["diverged"]],
        "option_usage": [x["usage"] for x in pieces.values() if x["usage"]],
    }
    with clock("figures"):
        with files.replacing(folder / "curves-decisions.png") as path:
            plots.learning_curves(path, curves, against_decisions=True)
        for setting in plan.targets:
            cells = {
                m: sum(pieces[setting, m, x]["cells"] for x in plan.seeds) for m in plan.methods
            }
            with files.replacing(folder / f"visits-{setting}.png") as path:
                figures.draw_visits(path, plan.study.test_task(setting), cells)

    def cost(setting: str, method: str) -> float:
        return float(np.mean([_spent(pieces[setting, method, x]["account"]) for x in plan.seeds]))

    report.write(folder, plan.seeds, curves, details, clock, cost)


def _worker(
    plan: Plan, folder: Path, store: Store, clock: Stopwatch, bars: Progress
) -> Callable[[Sequence[int]], None]:
    """The function that takes a group of seeds through the whole study."""
    env, count = plan.study.world(), len(machines.share(plan.seeds))
    discovering = bars.add_task("Discovering options", total=len(plan.sources) * count)
    learning = bars.add_task(
        "Learning new tasks", total=len(plan.targets) * len(plan.methods) * count
    )
    drawable = [
        x for x in plan.methods if family_of(x) not in (*transfer.CARRIERS, "option-critic")
    ]
    shown = sorted(drawable, key=lambda method: "dec-options" not in method)[:1]

    def work(group: Sequence[int]) -> None:
        for source in rotated(plan.sources, group[0]):
            settings = [name for name, x in plan.targets.items() if x.source == source]
            lacking = {
                m: store.lacking([("curves", x, m) for x in settings], group) for m in plan.methods
            }
            seeds = sorted(set().union(*lacking.values()))
            rest = plan._replace(methods=tuple(filter(lacking.get, lacking)))
            each = transfer.discover(rest, source, seeds, clock, store) if seeds else []
            found = dict(zip(seeds, each, strict=True))
            bars.advance(discovering, len(group))
            for seed, discovery in found.items():
                with clock("saving"):
                    save(source, seed, discovery)
            told: set[str] = set()
            for setting, family in product(settings, rotated(plan.families, group[0])):
                test(setting, family, group, found, told)

    def save(source: str, seed: int, found: transfer.Discovery) -> None:
        policies = [x.policy for x in found.sources]
        episodes = [x.trajectories for x in found.sources]
        for family, chosen in found.options.items():
            if np.any(chosen.levels) and not family.startswith("random-"):
                sources = {"policies": policies, "trajectories": episodes}
                report.save(folder, source, family, seed, chosen, sources, bars)

    def test(
        setting: str, family: str, group: Sequence[int], found: dict[int, Any], told: set[str]
    ) -> None:
        """Each learner that the family has, on the same tables."""
        task, target = plan.study.test_task(setting), plan.targets[setting]

        @cache
        def table(seed: int) -> Table:
            with clock("tables"):
                made: Table = jax.device_get(
                    transfer.table_for(plan, family, seed, found[seed], task)
                )
            return made

        def scored(method: str, seeds: list[int]) -> Iterator[dict[str, Any]]:
            learner = target.learners[method]
            trials = [
                transfer.Trial(x, found[x], key_for(x, setting, "test"), table(x), learner)
                for x in seeds
            ]
            learned = transfer.learn(plan, setting, method, trials, clock)
            for trial, (curves, result) in zip(trials, learned, strict=True):
                account = _account(trial.found, family)
                for note in (f"{target.source}, seed {trial.seed}: {x}" for x in account["notes"]):
                    if note not in told:
                        told.add(note)
                        bars.console.out(note, highlight=False)
                yield {"curves": tuple(curves), "account": account} | piece(
                    setting, method, task, trial, result
                )

        for method in (x for x in plan.methods if family_of(x) == family):
            store.each(("curves", setting, method), group, partial(scored, method))
            bars.advance(learning, len(group))

    def piece(
        setting: str, method: str, task: Any, trial: transfer.Trial, result: Result
    ) -> dict[str, Any]:
        seed, table, visits = trial.seed, trial.table, np.asarray(result.visits)
        where = {"setting": setting, "method": method, "seed": seed}
        title = f"{method}, {setting}, seed {seed}"
        if result.diverged:
            bars.console.out(f"{title} {report.DIVERGED}", highlight=False)
        with clock("figures"):
            cells = figures.cell_visits(env, task, table, visits)
            if seed == plan.seeds[0] and method in shown and not result.diverged:
                episode = follow_scores(table, from_flax(result.params).scores_of(table.obs))
                with files.replacing(folder / f"episode-{setting}.png") as path:
                    figures.draw_episode(path, env, task, table, episode, title)
        usage = (
            report.option_usage(table, visits.sum(axis=0), **where) if table.levels.any() else None
        )
        diverged = where if result.diverged else None
        return {"steps": int(result.steps), "cells": cells, "usage": usage, "diverged": diverged}

    return work


def _account(found: transfer.Discovery, family: str) -> dict[str, Any]:
    """What became of a seed's source tasks for one family, with notes on all that went wrong."""
    sources, lengths, carried = found.sources * (family in found.options), {}, {}
    notes = [
        f"source task {task} is left out: {x.attempts or 'earlier'} attempts did not solve it"
        for task, x in enumerate(sources, start=1)
        if x.policy is None
    ]
    if family in found.options:
        lengths[family] = [row.get("length") for row in list_options(found.options[family])]
        notes += [] if lengths[family] else [f"{family} has no options"]
    for (name, *_), (_, attempts, solved, steps) in found.carried.items():
        if name == family:
            carried[family] = {"attempts": attempts, "solved": solved, "steps": steps}
            if unsolved := solved.count(False):
                notes.append(f"{family} leaves out {unsolved} source tasks that it did not solve")
    return {
        "attempts": [x.attempts for x in sources],
        "steps": [x.steps for x in sources],
        "option_lengths": lengths,
        "carried": carried,
        "notes": notes,
    }


def _spent(account: dict[str, Any]) -> int:
    """The primitive steps that a family took in the source tasks."""
    return sum(account["steps"]) + sum(x["steps"] for x in account["carried"].values())


def _merged(accounts: list[dict[str, Any]]) -> dict[str, Any]:
    """All families' accounts of the same source tasks."""
    merged = max(accounts, key=lambda x: len(x["attempts"])).copy()
    for name in ("option_lengths", "carried"):
        merged[name] = {family: value for x in accounts for family, value in x[name].items()}
    return merged | {"notes": list(dict.fromkeys(note for x in accounts for note in x["notes"]))}
