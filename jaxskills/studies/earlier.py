"""The source tasks' policies and trajectories that an earlier run saved."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from jaxskills import options, results
from jaxskills.studies.config import Config


class Earlier(NamedTuple):
    config: dict[str, Any]  # as its summary has it
    saved: dict[tuple[str, int], dict[str, Any]]  # by source and seed, then by family


def load(name: str, config: Config, study: Any, sources: Iterable[str]) -> Earlier:
    """All that the run `config.source_from` has for these sources, refused unless it fits."""
    if config.source_from is None:
        return Earlier({}, {})
    run = Path(config.source_from)
    summary, digest = results.read_summary(run), getattr(study, "digest", None)
    for what, then, now in (
        ("study", summary["study"], name),
        ("recipe", summary["config"]["recipe"], config.recipe),
        ("gamma", summary["config"]["gamma"], config.gamma),
        ("digest of the source tasks", summary["config"].get("maps"), digest),
    ):
        if then != now:
            raise ValueError(f"{run} has the {what} {then}, and this run has {now}")
    if any(getattr(config, x, None) for x in ("source_budget", "source_learner", "source_tasks")):
        raise ValueError(f"{run} has solved the source tasks, so no other --source- flag applies")
    saved = {}
    for source in sources:
        for seed in range(config.first_seed, config.first_seed + config.seeds):
            paths = sorted((run / "options" / source).glob(f"*/seed-{seed}"))
            if not paths:
                raise ValueError(f"{run} has no source policies of {source} for seed {seed}")
            # Only FraCOs' families learn the source tasks again, so one of the others is enough.
            kept = [x for x in paths if x.parent.name in ("fracos", "fracos-paper")] or paths[:1]
            saved[source, seed] = {x.parent.name: options.load_sources(x) for x in kept}
    return Earlier(summary["config"], saved)
