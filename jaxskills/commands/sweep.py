"""`jaxskills sweep`."""

import json
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jaxskills import console, files, machines
from jaxskills.commands.study import config_from
from jaxskills.names import check_name
from jaxskills.studies import folder, running
from jaxskills.studies.checkpoints import Store
from jaxskills.studies.config import STUDIES


def prepare(given: dict[str, Any]) -> running.Resumable:
    study = given["study"]
    tuning = running.module(study, "tuning")
    config = config_from(given, seeds=STUDIES[study].tuning_seeds, methods=("all",))
    if config.first_seed or config.source_from:
        raise ValueError("a sweep has its own seeds, so it takes no --first-seed or --source-from")
    if "grid" in given and "preset" in given:
        raise ValueError("give a --grid or a --preset, not both")
    plan = running.module(study, "plan").make_plan(study, config, given.get("tuned"))
    learners = [x for target in plan.targets.values() for x in target.learners.values()]
    examples = {name: value for x in learners for name, value in vars(x).items()}
    axes = [_axis(word, examples) for word in given.get("grid", ())]
    if len(dict(axes)) < len(axes):
        raise ValueError("the grid names a hyperparameter twice")
    preset, halving = given.get("preset", "default"), "halving" in given
    points = tuning.points(plan, dict(axes), preset)
    out, overwrite = given.get("out", Path(f"{study}.json")), "overwrite" in given
    checkpoints = out.with_name(f"{out.name}.{folder.CHECKPOINTS}")
    sweep = {"grid": axes, "preset": preset, "halving": halving}
    with ExitStack() as stack, machines.leader_first():
        if machines.leads():
            files.claim_file(out, overwrite or checkpoints.exists())
        stack.enter_context(folder.held(checkpoints))
        folder.agree(checkpoints, running.identity(plan) | {"sweep": sweep}, overwrite)
        lock = stack.pop_all()

    def work() -> None:
        with lock:
            tuned = tuning.tune(plan, points, halving, Store(checkpoints))
            if machines.leads():
                tuned = tuned if overwrite else _with_earlier(tuned, out)
                files.write_text(out, json.dumps(tuned, indent=1) + "\n")
                console.print_sweep(tuned["settings"])
                print(f"To use these values, give the study: --tuned {shlex.quote(str(out))}")

    return running.Resumable(work, running.advice(out))


def _with_earlier(tuned: dict[str, Any], out: Path) -> dict[str, Any]:
    """With the methods and settings that only the file has."""
    if not out.exists():
        return tuned
    settings = json.loads(out.read_bytes())["settings"]
    for name, entry in tuned["settings"].items():
        methods = settings.get(name, entry)["methods"] | entry["methods"]
        settings[name] = entry | {"methods": methods}
    return tuned | {"settings": settings}


def _axis(word: str, examples: dict[str, Any]) -> tuple[str, list[Any]]:
    """From `learning-rate=0.01,0.1`, a field's name and values of its type."""
    name, _, text = word.lower().partition("=")
    name = name.replace("-", "_")
    check_name("hyperparameter", name, examples)
    readers: dict[type, Callable[[str], Any]] = {
        bool: {"true": True, "false": False}.__getitem__,
        tuple: lambda value: tuple(map(int, value.split("x"))),
    }
    kind = type(examples[name])
    try:
        return name, [readers.get(kind, kind)(value.strip()) for value in text.split(",")]
    except (KeyError, ValueError) as error:
        example = "x".join(map(str, examples[name] if kind is tuple else [examples[name]])).lower()
        raise ValueError(
            f"cannot read {word!r}; list values such as {name}={example}, with commas between"
        ) from error
