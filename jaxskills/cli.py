"""The `jaxskills` command. JAX loads only once the arguments have been read."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxskills
from jaxskills.flags import Parser
from jaxskills.hyperparameters import Fracos, QLearning
from jaxskills.studies.config import STUDIES, Config, check_name

if TYPE_CHECKING:
    from jaxskills.studies.plan import Plan

_TUNING_DEFAULTS: dict[str, Any] = {"seeds": 4, "methods": ("all",)}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input gives one line on standard error, and the status 2."""
    try:
        try:
            job = _prepare(sys.argv[1:] if argv is None else argv, time.perf_counter())
        except (ValueError, OSError) as error:
            print(f"jaxskills: error: {error}", file=sys.stderr)
            return 2
        job()
    except OSError as error:
        print(f"jaxskills: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("jaxskills: interrupted", file=sys.stderr)
        return 130
    return 0


def _prepare(argv: Sequence[str], started: float) -> Callable[[], None]:
    """Check everything that was asked for, and return the work to do."""
    parser, commands = _parsers()
    namespace, unknown = parser.parse_known_args(argv)
    given = vars(namespace)
    command = commands[given["command"]]
    if unknown:
        known = [*command.flags, "config", "out", "overwrite"]
        check_name("flag", unknown[0].partition("=")[0], [f"--{name}" for name in known])
        raise ValueError(f"unexpected argument {unknown[0]!r}")
    if "config" in given:
        given = command.read_config(given["config"]) | given
    tuning = given["command"] == "tune"
    fields = (_TUNING_DEFAULTS if tuning else {}) | _group(given, "")
    for group in ("learner", "source_learner", "fracos"):
        fields[group] = _group(given, group)
    config = Config(**fields)

    from jaxskills import console, results
    from jaxskills.studies.plan import make_plan

    plan = make_plan(given.get("study", given["command"]), config, given.get("tuned"))
    out, overwrite = given.get("out"), "overwrite" in given
    if tuning:
        return _prepare_tuning(plan, out or Path(f"{plan.name}.json"), overwrite)
    out, staging = results.claim(out, plan.name, overwrite)

    def run_study() -> None:
        with results.publishing(out, staging):
            from jaxskills.studies.run import run

            summary = run(plan, staging, started)
        console.print_table(summary["statistics"])
        console.print_times(**summary["seconds"])
        print(f"Results are in {out}")

    return run_study


def _prepare_tuning(plan: "Plan", out: Path, overwrite: bool) -> Callable[[], None]:
    if plan.config.recipe != "default" or plan.config.first_seed:
        raise ValueError("tuning has seeds of its own, and is for the default recipe only")
    if out.exists() and not overwrite:
        raise ValueError(f"{out} exists; choose another --out, or pass --overwrite")
    for setting in plan.targets:
        if (tuned_as := plan.study.setting(setting).tuned_as) != setting:
            raise ValueError(f"{setting} uses the tuned values of {tuned_as}, so tune that")
    existed = out.exists()
    out.open("a").close()  # fail now if it cannot be written
    if not existed:
        out.unlink()

    def tune_study() -> None:
        from jaxskills.studies.tuning import tune

        out.write_text(json.dumps(tune(plan), indent=1) + "\n", encoding="utf-8")
        print(f"Use these values with: jaxskills {plan.name} --tuned {out}")

    return tune_study


def _group(given: dict[str, Any], group: str) -> dict[str, Any]:
    prefix = f"{group}."
    return {
        name.removeprefix(prefix): tuple(value) if isinstance(value, list) else value
        for name, value in given.items()
        if name.startswith(prefix)
    }


def _parsers() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(prog="jaxskills", description=jaxskills.__doc__)
    parser.add_argument("--version", action="version", version=jaxskills.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {}
    for name, text in {**STUDIES, "tune": "Choose a study's learner settings again"}.items():
        usage = f"jaxskills {name}{' STUDY' if name == 'tune' else ''} [flags]"
        command = commands[name] = subparsers.add_parser(
            name, help=text, description=text, usage=usage
        )
        if name == "tune":
            command.add_argument("study", choices=STUDIES)
            command.add_argument("--out", type=Path, help="The file to write (default: STUDY.json)")
            command.epilog = "Tuning runs 4 seeds and all methods unless told otherwise."
        else:
            command.add_argument("--out", type=Path, help=f"A folder (default: runs/{name}-N)")
            command.add_argument("--tuned", type=Path, help="A file from 'jaxskills tune'")
        command.add_argument("--overwrite", action="store_true", help="Replace earlier results")
        command.add_argument("--config", type=Path, help="A TOML or JSON file of the flags below")
        command.add_fields(Config, "the study")
        command.add_fields(QLearning, "learning unseen tasks, in place of tuned values", "learner")
        command.add_fields(Fracos, "discovery, in place of the recipe's values", "fracos")
        command.add_fields(
            QLearning, "learning source tasks, likewise", "source_learner", "source-"
        )
    return parser, commands
