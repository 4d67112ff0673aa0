"""Trying a grid of learner settings on seeds that no study reports."""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxskills import console, machines, statistics
from jaxskills.names import check_name
from jaxskills.studies import dispatch
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.config import FIRST_TUNING_SEED
from jaxskills.studies.planning import Grid, changed

MAX_POINTS = 10_000
Entry = tuple[str, str]  # a setting, or a pool of them, and a method
Points = dict[Entry, list[Any]]  # learners' settings


class Runs(NamedTuple):
    """Some runs of one point, [runs]."""

    steps: Any  # to solve
    solved: Any
    diverged: Any
    score: Any = ()  # where a study ranks by something else, such as the final return
    detour: Any = ()  # in navigation, the final episode's length over the shortest


# From some seeds and the points still in the race, each point's runs on them. See `remembered`.
Attempt = Callable[[Sequence[int], Points], Iterable[tuple[Entry, Any, Runs]]]


def remembered(
    store: Store,
    name: tuple[str, str],
    seeds: Sequence[int],
    points: list[Any],
    compute: Callable[[list[int]], list[list[Runs]]],
) -> Iterator[tuple[Any, Runs]]:
    """Each point's runs on each seed, where `compute` gives them for the seeds that lack them."""
    digest = hashlib.sha256(repr(points).encode()).hexdigest()[:12]

    def stacked(some: list[int]) -> list[tuple[Any, ...]]:
        return [tuple(map(np.stack, zip(*runs, strict=True))) for runs in compute(some)]

    for piece in store.each(("sweep", *name, digest), seeds, stacked):
        yield from zip(points, map(Runs, *piece), strict=True)


def tuning_seeds(count: int) -> range:
    """Seeds that no study can report."""
    return range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + count)


def grid_points(base: Any, grid: Grid, fixed: Iterable[str] = ()) -> list[Any]:
    """`base` at each point of the grid, leaving alone the `fixed` fields and those it lacks."""
    axes = {
        name: values for name, values in grid.items() if name in vars(base) and name not in fixed
    }
    if (size := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ValueError(f"the grid has {size:,} points; the limit is {MAX_POINTS:,}")
    points = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    return list(dict.fromkeys(changed(base, point) for point in points))


def check_grid(grid: Grid, learners: Iterable[Any]) -> None:
    known = dict.fromkeys(name for learner in learners for name in vars(learner))
    for name in grid:
        check_name("hyperparameter", name, known)


def race(
    plan: Any,
    points: Points,
    attempt: Attempt,
    cost: Callable[[Runs], Any],
    halving: bool,
    divide: Callable[[Sequence[int], Points, Callable[[float], None]], None] | None = None,
) -> dict[Entry, dict[str, Any]]:
    """Each entry's best point by `cost`, and what became of all. One that diverges comes last.

    With `halving`, the worse half drop out after a quarter of the seeds, and again after half.
    `divide` makes all runs of some seeds before `attempt` reads them: by default, seed by seed.
    """
    runs: dict[tuple[Entry, Any], list[Runs]] = defaultdict(list)
    alive, seeds = dict(points), tuning_seeds(len(plan.seeds))

    def so_far(entry: Entry, point: Any) -> Runs:
        return Runs(*map(np.concatenate, zip(*runs[entry, point], strict=True)))

    def ranked(entry: Entry) -> list[Any]:
        scores = {point: so_far(entry, point) for point in alive[entry]}
        return sorted(scores, key=lambda x: (scores[x].diverged.any(), cost(scores[x])))

    def by_seed(part: Sequence[int], alive: Points, done: Callable[[float], None]) -> None:
        def work(some: Sequence[int]) -> None:
            list(attempt(some, alive))
            done(len(some))

        dispatch.over_seeds(part, work, plan.bytes_per_seed, plan.config.memory)

    cuts = [-(-len(seeds) // 4), -(-len(seeds) // 2)] if halving else []
    with console.progress_bars() as bars:
        bar = bars.add_task("Tuning seeds", total=len(seeds))
        for part in filter(len, np.split(np.array(seeds), cuts)):
            (divide or by_seed)(
                part.tolist(), alive, lambda x: bars.advance(bar, x * machines.count())
            )
            for entry, point, its_runs in attempt(part.tolist(), alive):  # all remembered by now
                runs[entry, point].append(its_runs)
            alive = {x: ranked(x)[: -(-len(alive[x]) // 2)] for x in alive}

    def row(entry: Entry, point: Any) -> dict[str, Any]:
        steps, solved, diverged, score, detour = so_far(entry, point)
        scores = {
            "steps_to_solve": round(float(statistics.iqm(steps))),
            "share_solved": round(float(solved.mean()), 3),
        }
        scores |= {"score": round(float(score.mean()), 4)} if len(score) else {}
        scores |= {"detour": round(float(statistics.iqm(detour)), 4)} if len(detour) else {}
        return scores | {"runs": len(steps), "diverged": int(diverged.sum())}

    def varied(entry: Entry, point: Any) -> dict[str, Any]:
        names = [x for x in vars(point) if len({getattr(other, x) for other in points[entry]}) > 1]
        return {name: getattr(point, name) for name in names}

    return {
        entry: {"learner": vars(best), **row(entry, best)}
        | {"points": [{"values": varied(entry, x), **row(entry, x)} for x in points[entry]]}
        for entry, (best, *_) in alive.items()
    }


def by_setting(best: Mapping[Entry, Any]) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {}
    for (setting, method), row in best.items():
        settings.setdefault(setting, {"methods": {}})["methods"][method] = row
    return settings
