"""Running the arcade study to its folder."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.progress import Progress

from envs_jax import procgen
from jaxskills import console, files, machines, options, pictures, plots, statistics
from jaxskills.agents.deep import Agent
from jaxskills.agents.deep.acting import Actors
from jaxskills.results import Results
from jaxskills.studies import dispatch, report
from jaxskills.studies.arcade import estimate, methods
from jaxskills.studies.arcade.methods import Job
from jaxskills.studies.arcade.plan import FAMILIES, LEVELS, Plan
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.seeding import key_for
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
    todo = {}
    for game, seed in machines.share(list(product(plan.games, plan.seeds))):
        settings = [name for name, x in plan.targets.items() if x.game == game]
        lacking = [
            m for m in plan.methods if store.lacking([("curves", x, m) for x in settings], [seed])
        ]
        families = [
            x
            for x in plan.discovery
            if x in map(FAMILIES.get, lacking) or store.lacking([("warm-up", game, x)], [seed])
        ]
        todo[game, seed] = families, lacking
    jobs = [
        (game, name)
        for (game, seed), (families, lacking) in todo.items()
        for name in [
            f"{x} warm-up" for x in families if not _saved(plan, folder, store, game, x, seed)
        ]
        + lacking
    ]
    workers = estimate.workers(plan)
    if jobs:
        with clock("estimating"):
            print(estimate.describe(plan, jobs, workers), flush=True)
    with console.progress_bars() as bars:
        total = sum(estimate.steps(plan, name) for _, name in jobs)
        advance = partial(bars.advance, bars.add_task("Primitive steps", total=total))
        # Warm-ups come first and what waits for them last, so that no thread waits for long.
        first, second, third = (list[Any]() for _ in range(3))
        for (game, seed), (families, lacking) in todo.items():
            job, found = Job(plan, game, seed, store, advance), {x: Future[Any]() for x in families}
            first += [partial(_warm_up, job, x, found[x], folder, clock, bars) for x in families]
            for method in lacking:
                waits = found.get(FAMILIES.get(method, ""))
                (third if waits else second).append(
                    partial(_learn, job, method, waits, folder, clock, bars)
                )
        dispatch.run_all(on_devices([*first, *second, *third]), workers)


def on_devices(jobs: list[Any]) -> list[Callable[[], None]]:
    """The jobs, which take this process's devices in turn."""

    def on(device: Any, job: Callable[[], None]) -> None:
        with jax.default_device(device):
            job()

    devices = jax.local_devices()
    return [partial(on, devices[i % len(devices)], job) for i, job in enumerate(jobs)]


def _saved(
    plan: Plan, folder: Path, store: Store, game: str, family: str, seed: int
) -> Path | None:
    """Where a finished warm-up's options are, if anywhere."""
    done = plan.config.source_from or store.get(("warm-up", game, family, seed))
    path = Path(plan.config.source_from or folder, "options", game, family, f"seed-{seed}")
    return path if done and path.is_dir() else None


def _warm_up(
    job: Job, family: str, found: Future[Any], folder: Path, clock: Stopwatch, bars: Progress
) -> None:
    plan, game, seed, store, _ = job
    try:
        path, name = (
            _saved(plan, folder, store, game, family, seed),
            ("warm-up", game, family, seed),
        )
        if path and not plan.config.source_from:
            found.set_result(jax.device_get(options.load(path)))
            return
        if path:
            made: Any = options.load(path), options.load_sources(path)["trajectories"], 0, []
        else:
            with clock("warm-up"):
                made = methods.warm_up(job, family)
        chosen, episodes, steps, notes = made
        for note in notes:
            bars.console.out(f"{game}, seed {seed}: {family}: {note}", highlight=False)
        with clock("saving"):
            report.save(folder, game, family, seed, chosen, {"trajectories": episodes}, bars)
        levels = [
            {"options": int((level.fractures > 0).sum()), "episodes": len(x.returns)}
            | {
                "successful": int(x.success.sum()),
                "mean_return": float(x.returns.mean()) if len(x.returns) else None,
            }
            for level, x in zip(chosen.stack, episodes, strict=True)
        ]
        where = {"game": game, "family": family, "seed": seed}
        store.put(name, where | {"steps": steps, "levels": levels, "notes": notes})
        job.snapshots(f"{family} warm-up").discard()
        found.set_result(jax.device_get(chosen))
    except BaseException as error:
        found.set_exception(error)
        raise


def _learn(
    job: Job, method: str, found: Future[Any] | None, folder: Path, clock: Stopwatch, bars: Progress
) -> None:
    plan, game, seed, store, _ = job
    settings = {name: x.levels for name, x in plan.targets.items() if x.game == game}
    chosen = found.result() if found else None
    with clock("learning"):
        learned = methods.learn(
            job, method, method, plan.learners[method], chosen, list(settings.values())
        )
    end, where = learned.end, {"game": game, "method": method, "seed": seed}
    if end.diverged:
        bars.console.out(f"{method}, {game}, seed {seed} {report.DIVERGED}", highlight=False)
    with (
        clock("saving"),
        files.replacing(folder / "policies" / game / method / f"seed-{seed}") as path,
    ):
        options.save(path, end.agent.options, {"network": end.agent.network})
    if seed == plan.seeds[0] and (chosen or end.agent.policy.draws > 1):
        with clock("figures"), files.replacing(folder / f"episode-{game}-{method}.gif") as path:
            pictures.save_frames(path, _episode(job, end.agent))
    levels = np.asarray(end.agent.options.levels)
    columns = end.agent.options.num_actions + np.flatnonzero(levels)
    counts = dict(
        zip(("available", "chosen", "cut_short"), end.usage[:, columns].tolist(), strict=True)
    )
    usage = {
        "decisions": end.decisions,
        "choice": columns.tolist(),
        "level": levels[levels > 0].tolist(),
    }
    run = where | {"steps": learned.steps, "diverged": end.diverged, "usage": usage | counts}
    for setting, its_levels in settings.items():
        piece = {"curves": tuple(learned.curves[its_levels]), "run": run}
        piece["random"] = methods.random_returns(job, its_levels).mean().item()
        store.put(("curves", setting, method, seed), piece)
    job.snapshots(method).discard()


def _episode(job: Job, agent: Agent) -> Iterator[tuple[Any, int]]:
    """The frames of an episode on an unseen level, each with the option that was running."""
    batch, greedy = job.episodes("test"), job.plan.config.evaluation == "greedy"
    actors = Actors(key_for(job.seed, "episode"), batch, agent, greedy=greedy)
    for _, active in actors.play(agent):
        if not active[0]:
            return
        option = actors.picks[0, 0] - (batch.num_actions if agent.policy.draws == 1 else 0)
        yield actors.obs[0], max(int(option), -1)


def write(plan: Plan, folder: Path, store: Store, clock: Stopwatch) -> None:
    """Write the results, once `store` has them all."""
    curves, pieces = report.gather(plan, store)
    runs = {
        (x["run"]["game"], method, seed): x["run"] for (_, method, seed), x in pieces.items()
    }.values()
    names = product(plan.games, plan.discovery, plan.seeds)
    warm_ups = [store.need(("warm-up", *name)) for name in names]
    panels, returns = _normalised(plan, curves), {}
    for setting, rows in curves.items():
        finals = {method: x.returns[..., -1].mean(axis=1) for method, x in rows.items()}
        finals["random"] = np.array(
            [pieces[setting, plan.methods[0], x]["random"] for x in plan.seeds]
        )
        returns[setting] = {name: _estimate(x[:, None], np.mean) for name, x in finals.items()}
    for title, panel in panels.items():
        returns[title] = {
            m: _estimate(scores[..., -1], statistics.iqm) for m, (_, scores) in panel.items()
        }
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
        each = {
            x.game: curves[name][method] for name, x in plan.targets.items() if x.levels == levels
        }
        if each:
            scores = [
                procgen.GAMES[game].normalised(x.returns.mean(axis=1)) for game, x in each.items()
            ]
            steps = next(iter(each.values())).steps
            panels.setdefault(f"normalised-{kind}", {})[method] = steps, np.stack(scores, axis=1)
    return panels


def _estimate(scores: Any, statistic: Callable[..., Any]) -> dict[str, Any]:
    """Of [seeds, games], with an interval from a bootstrap within each game."""
    interval = statistics.stratified_interval(scores, statistic)
    return {"mean": float(statistic(scores.ravel())), "interval": np.asarray(interval).tolist()}
