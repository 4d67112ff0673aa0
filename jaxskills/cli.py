"""The `jaxskills` command. JAX loads only once the arguments have been read."""

import importlib
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jaxskills
from jaxskills.flags import Parser
from jaxskills.studies.config import STUDIES, check_name
from jaxskills.timing import Stopwatch

_TUNING_DEFAULTS: dict[str, Any] = {"seeds": 4, "methods": ("all",)}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input gives one line on standard error, and the status 2."""
    try:
        try:
            job = _prepare(sys.argv[1:] if argv is None else argv, Stopwatch())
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


def _prepare(argv: Sequence[str], clock: Stopwatch) -> Callable[[], None]:
    """Check everything that was asked for, and return the work to do."""
    namespace, unknown = _parser().parse_known_args(argv)
    given = vars(namespace)
    if unknown:
        known = [*given["parser"].flags, "config", "out", "overwrite"]
        check_name("flag", unknown[0].partition("=")[0], [f"--{name}" for name in known])
        raise ValueError(f"unexpected argument {unknown[0]!r}")
    if "config" in given:
        given = given["parser"].read_config(given["config"]) | given
    tuning, listing = given["command"] == "tune", STUDIES[given["study"]]
    fields = (_TUNING_DEFAULTS if tuning else {}) | _group(given, "")
    fields |= {group: _group(given, group) for group in listing.config.OVERRIDES}
    config = listing.config(**fields)

    plan = _module(given["study"], "plan").make_plan(given["study"], config, given.get("tuned"))
    out, overwrite = given.get("out"), "overwrite" in given
    if tuning:
        return _prepare_tuning(plan, out or Path(f"{plan.name}.json"), overwrite)
    return _prepare_study(plan, out, overwrite, clock)


def _prepare_study(
    plan: Any, out: Path | None, overwrite: bool, clock: Stopwatch
) -> Callable[[], None]:
    from jaxskills import console, results

    folder, staging = results.claim(out, plan.name, overwrite)

    def run_study() -> None:
        with results.publishing(folder, staging):
            run = _module(plan.name, "run").run
            clock.seconds["starting"] = clock.elapsed()
            summary = run(plan, staging, clock)
        console.print_table(summary["statistics"])
        console.print_times(**summary["seconds"])
        print(f"Results are in {folder}")

    return run_study


def _prepare_tuning(plan: Any, out: Path, overwrite: bool) -> Callable[[], None]:
    if plan.config.recipe != "default" or plan.config.first_seed:
        raise ValueError("tuning has seeds of its own, and is for the default recipe only")
    existed = out.exists()
    if existed and not overwrite:
        raise ValueError(f"{out} exists; choose another --out, or pass --overwrite")
    out.open("a").close()  # fail now if it cannot be written
    if not existed:
        out.unlink()

    def tune_study() -> None:
        tuned = _module(plan.name, "tuning").tune(plan)
        out.write_text(json.dumps(tuned, indent=1) + "\n", encoding="utf-8")
        print(f"Use these values with: jaxskills {plan.name} --tuned {out}")

    return tune_study


def _module(study: str, name: str) -> Any:
    return importlib.import_module(f"jaxskills.studies.{STUDIES[study].package}.{name}")


def _group(given: dict[str, Any], group: str) -> dict[str, Any]:
    prefix = f"{group}."
    return {
        name.removeprefix(prefix): tuple(value) if isinstance(value, list) else value
        for name, value in given.items()
        if name.startswith(prefix)
    }


def _parser() -> Parser:
    parser = Parser(prog="jaxskills", description=jaxskills.__doc__)
    parser.add_argument("--version", action="version", version=jaxskills.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name in STUDIES:
        _add_study(commands, name, f"A folder (default: runs/{name}-N)").add_argument(
            "--tuned", type=Path, help="A file from 'jaxskills tune'"
        )
    about = "Choose a study's learner settings again, by default on 4 seeds and for all methods"
    tune = commands.add_parser("tune", help=about, description=about)
    tunable = tune.add_subparsers(dest="study", required=True)
    for name in STUDIES:
        _add_study(tunable, name, f"The file to write (default: {name}.json)")
    return parser


def _add_study(commands: Any, name: str, out: str) -> Parser:
    _, config, summary = STUDIES[name]
    others = config.METHODS[len(config.DEFAULT_METHODS) :]
    methods = f"Default methods: {', '.join(config.DEFAULT_METHODS)}. Others: {', '.join(others)}."
    command: Parser = commands.add_parser(
        name, help=summary, description=summary, usage="%(prog)s [flags]", epilog=methods
    )
    command.set_defaults(study=name, parser=command)
    command.add_argument("--out", type=Path, help=out)
    command.add_argument("--overwrite", action="store_true", help="Replace earlier results")
    command.add_argument("--config", type=Path, help="A TOML or JSON file of the flags below")
    command.add_fields(config, "the study")
    for group, (settings, prefix, title) in config.OVERRIDES.items():
        command.add_fields(settings, title, group, prefix)
    return command
