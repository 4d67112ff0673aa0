"""The jobs that a run still has to do, and what each leaves in its folder."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
from rich.progress import Progress

from jaxskills import files, machines, options, pictures
from jaxskills.agents.deep import Agent
from jaxskills.agents.deep.acting import Actors
from jaxskills.options.contract import choice_levels
from jaxskills.studies import report
from jaxskills.studies.arcade import methods
from jaxskills.studies.arcade.methods import Job
from jaxskills.studies.arcade.plan import FAMILIES, Plan
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.seeding import key_for


class Work(NamedTuple):
    """What one seed lacks in one game."""

    game: str
    seed: int
    warm_ups: list[str]  # by family
    methods: list[str]


def lacking(plan: Plan, folder: Path, store: Store) -> Iterator[Work]:
    """This process's share."""
    for game, seed in machines.share(list(product(plan.games, plan.seeds))):
        settings = [name for name, x in plan.targets.items() if x.game == game]
        curves = {m: [("curves", x, m) for x in settings] for m in plan.methods}
        warm_ups = [
            x
            for x in plan.discovery
            if store.lacking([("warm-up", game, x)], [seed])
            or not report.place(folder, game, x, seed).is_dir()
        ]
        yield Work(game, seed, warm_ups, [m for m in curves if store.lacking(curves[m], [seed])])


def in_order(
    plan: Plan, todo: list[Work], folder: Path, store: Store, bars: Progress, advance: Any
) -> list[Callable[[], None]]:
    """Warm-ups come first and what waits for them last, so that no thread waits for long."""
    first, second, third = (list[Callable[[], None]]() for _ in range(3))
    for game, seed, warm_ups, its_methods in todo:
        job, done = Job(plan, game, seed, store, advance), {x: Future[None]() for x in warm_ups}
        first += [partial(_telling, done[x], _warm_up, job, x, folder, bars) for x in warm_ups]
        for method in its_methods:
            after = done.get(FAMILIES.get(method, ""))
            (third if after else second).append(partial(_learn, job, method, after, folder, bars))
    return [*first, *second, *third]


def _telling(done: Future[None], work: Callable[..., None], *args: Any) -> None:
    try:
        work(*args)
        done.set_result(None)
    except BaseException as error:
        done.set_exception(error)
        raise


def _warm_up(job: Job, family: str, folder: Path, bars: Progress) -> None:
    plan, game, seed, store, _ = job
    if plan.config.source_from:
        path = report.place(plan.config.source_from, game, family, seed)
        made: Any = options.load(path), options.load_sources(path)["trajectories"], 0, []
    else:
        with store.clock("warm-up"):
            made = methods.warm_up(job, family)
    found, episodes, steps, notes = made
    for note in notes:
        bars.console.out(f"{game}, seed {seed}: {family}: {note}", highlight=False)
    with store.clock("saving"):
        report.save(folder, game, family, seed, found, {"trajectories": episodes}, bars)
    levels = [
        {
            "options": int((level.fractures > 0).sum()),
            "episodes": len(x.returns),
            "successful": int(x.success.sum()),
            "mean_return": float(x.returns.mean()) if len(x.returns) else None,
        }
        for level, x in zip(found.stack, episodes, strict=True)
    ]
    row = {"game": game, "family": family, "seed": seed, "steps": steps, "levels": levels}
    store.put(("warm-up", game, family, seed), row | {"notes": notes})
    job.snapshots(f"{family} warm-up").discard()


def _learn(job: Job, method: str, after: Future[None] | None, folder: Path, bars: Progress) -> None:
    plan, game, seed, store, _ = job
    if after:
        after.result()
    family = FAMILIES.get(method)
    found = options.load(report.place(folder, game, family, seed)) if family else None
    settings = {name: x.levels for name, x in plan.targets.items() if x.game == game}
    learner, sets = plan.learners[method], list(settings.values())
    with store.clock("learning"):
        curves, end, steps = methods.learn(job, method, method, learner, found, sets)
    if end.diverged:
        bars.console.out(f"{method}, {game}, seed {seed} {report.DIVERGED}", highlight=False)
    policy = report.place(folder, game, f"policy-{method}", seed)
    with store.clock("saving"), files.replacing(policy) as path:
        options.save(path, end.agent.options, {"network": end.agent.network})
    if seed == plan.seeds[0] and (found or end.agent.policy.draws > 1):
        gif = folder / f"episode-{game}-{method}.gif"
        with store.clock("figures"), files.replacing(gif) as path:
            pictures.save_frames(path, _episode(job, end.agent))
    run = {"game": game, "method": method, "seed": seed, "steps": steps, "diverged": end.diverged}
    usage = report.usage_row(choice_levels(end.agent.options), end.decisions, end.usage)
    for setting, levels in settings.items():
        piece = {"curves": tuple(curves[levels]), "run": run | {"usage": usage}}
        (piece["random"],) = store.each(("random", setting), [seed], partial(_random, job, levels))
        store.put(("curves", setting, method, seed), piece)
    job.snapshots(method).discard()


def _random(job: Job, levels: str, seeds: list[int]) -> list[float]:
    """The same for every method, so the store keeps it."""
    return [methods.random_returns(job, levels).mean().item()]


def _episode(job: Job, agent: Agent) -> Iterator[tuple[Any, int]]:
    """The frames of an episode on an unseen level, each with the option that was running."""
    batch, greedy = job.episodes("test"), job.plan.config.evaluation == "greedy"
    actors = Actors(key_for(job.seed, "episode"), batch, agent, greedy=greedy)
    for _, active in actors.play(agent):
        if not active[0]:
            return
        option = actors.picks[0, 0] - (batch.num_actions if agent.policy.draws == 1 else 0)
        yield actors.obs[0], max(int(option), -1)


def on_devices(jobs: Sequence[Any]) -> list[Callable[[], None]]:
    """The jobs, which take this process's devices in turn."""

    def on(device: Any, job: Callable[[], None]) -> None:
        with jax.default_device(device):
            job()

    devices = jax.local_devices()
    return [partial(on, devices[i % len(devices)], job) for i, job in enumerate(jobs)]
