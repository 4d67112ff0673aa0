"""Every command's arguments. Free of JAX, so that `--help` and errors are quick."""

import importlib
import runpy
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jaxskills
from jaxskills.commands.flags import Parser
from jaxskills.hyperparameters import DecOptions, Fracos
from jaxskills.names import check_name
from jaxskills.studies.config import STUDIES

ANALYSES = ("umap", "clusters", "usefulness", "clusterers")
UMAP_WORLDS = ("four-rooms", "nine-rooms", "cartpole", "lunarlander")


def read_arguments(argv: Sequence[str]) -> dict[str, Any]:
    """The arguments that were given, over those of any config file."""
    namespace, unknown = _parser().parse_known_args(argv)
    given = vars(namespace)
    if unknown:
        check_name("flag", unknown[0].partition("=")[0], given["parser"].known)
        raise ValueError(f"unexpected argument {unknown[0]!r}")
    return given["parser"].read_config(given["config"]) | given if "config" in given else given


def group(given: dict[str, Any], name: str) -> dict[str, Any]:
    """The fields that `add_fields` kept under `name`."""
    return {
        key.removeprefix(f"{name}."): tuple(value) if isinstance(value, list) else value
        for key, value in given.items()
        if key.startswith(f"{name}.")
    }


def load_code(place: str) -> dict[str, Any]:
    """Run a user's `file.py` or import their module, and return its names."""
    is_file = place.endswith(".py")
    sys.path.append(str(Path(place).parent if is_file else Path.cwd()))  # as Python itself would
    try:
        return runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except (ImportError, SyntaxError) as error:
        raise ValueError(f"cannot load {place}: {error}") from error


def _parser() -> Parser:
    parser = Parser(prog="jaxskills", description=jaxskills.__doc__)
    parser.add_argument("--version", action="version", version=jaxskills.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in STUDIES:
        _add_study(commands, name, "study", f"A folder (default: runs/{name}-N)")
    for add in (_add_sweep, _add_discover, _add_inspect, _add_report, _add_analyse):
        add(commands)
    return parser


def _add_command(
    commands: Any, name: str, module: str, about: str, out: str, **settings: Any
) -> Parser:
    command: Parser = commands.add_parser(name, help=about, description=about, **settings)
    command.set_defaults(module=module, parser=command)
    command.add_argument("--out", type=Path, help=out)
    command.add_argument("--overwrite", action="store_true", help="Replace earlier results")
    return command


def _add_study(commands: Any, name: str, module: str, out: str) -> Parser:
    config, summary = STUDIES[name].config, STUDIES[name].summary
    others = config.METHODS[len(config.DEFAULT_METHODS) :]
    methods = f"Default methods: {', '.join(config.DEFAULT_METHODS)}. Others: {', '.join(others)}."
    command = _add_command(
        commands, name, module, summary, out, usage="%(prog)s [flags]", epilog=methods
    )
    command.set_defaults(study=name)
    command.add_argument("--config", type=Path, help="A TOML or JSON file of the flags below")
    command.add_argument("--tuned", type=Path, help="A file from 'jaxskills sweep'")
    command.add_argument(
        "--discovery", nargs="+", metavar="FILE.py:FUNCTION", help="Your own methods, by function"
    )
    command.add_fields(config, "the study")
    for field, (settings, prefix, title) in config.OVERRIDES.items():
        command.add_fields(settings, title, field, prefix)
    return command


def _add_sweep(commands: Any) -> None:
    about = "Try a grid of learner settings on validation tasks, and write the best"
    sweep = commands.add_parser("sweep", aliases=["tune"], help=about, description=about)
    studies = sweep.add_subparsers(dest="study", required=True)
    for name in STUDIES:
        command = _add_study(studies, name, "sweep", f"The file to write (default: {name}.json)")
        add, example = command.add_argument, "Such as entropy=0,0.1 policy-layers=32,64x64"
        add("--grid", nargs="+", metavar="NAME=X,Y", help=example)
        add("--preset", choices=("default", "paper"), help="Our grid, or the paper's")
        add("--halving", action="store_true", help="Drop the worse half of the points, twice")


def _add_discover(commands: Any) -> None:
    about = "Find options in your trajectories: FraCOs, or with --policies, Dec-Options"
    out = "The set's folder (default: options)"
    command = _add_command(commands, "discover", "discover", about, out)
    add = command.add_argument
    several, whole = partial(add, nargs="+"), partial(add, type=int, metavar="N")
    several("trajectories", type=Path, help="CSV or .npz files, or Minari folders")
    whole("--actions", help="The world's actions (default: the highest seen, plus 1)")
    several("--obs-columns", metavar="NAME", help="A CSV's columns of the observation, in order")
    whole("--obs-shape", nargs="+", help="The world's, where the file's is flat")
    add("--success-return", type=float, metavar="X", help="The return of a successful episode")
    whole("--depth", help="FraCOs' levels (default: 3)")
    weights = ".npz or .safetensors: one, or one for each task"
    several("--policies", type=Path, metavar="FILE", help=weights)
    several("--layers", metavar="NAME", help="The policy's layers in those files, in order")
    add("--negative-slope", type=float, metavar="X", help="For a leaky ReLU")
    command.add_fields(Fracos, "FraCOs", "fracos")
    command.add_fields(DecOptions, "Dec-Options", "dec_options")


def _add_inspect(commands: Any) -> None:
    about = "List a saved option set, and draw it on a map"
    out = "A picture of the options, such as options.png"
    add = _add_command(commands, "inspect", "inspect", about, out).add_argument
    add("options", type=Path, help="The set's folder")
    add("--code", metavar="FILE.py", help="The file or module that registers your own kind")
    add("--map", type=Path, help="A map in text")
    add("--world", help="With --map: navigation, minigrid or combo. Alone: FourRooms and so on")
    add("--size", type=int, metavar="N", help="Of a MetaGrid or ComboGrid")
    add("--gif", type=Path, help="Learn the task with the options, and save an episode here")


def _add_report(commands: Any) -> None:
    about = "Compare finished runs, and export figures and a LaTeX table"
    command = _add_command(commands, "report", "report", about, "A folder (default: runs/report-N)")
    command.add_argument("runs", nargs="+", type=Path, help="Their folders")
    command.add_argument("--methods", nargs="+", metavar="NAME", help="Only these")
    command.add_argument("--settings", nargs="+", metavar="NAME", help="Only these")


def _add_analyse(commands: Any) -> None:
    about = "Draw the analyses of the FraCOs paper"
    out = "A folder (default: runs/analysis-N)"
    command = _add_command(commands, "analyse", "analyse", about, out)
    command.add_argument("analyses", nargs="+", choices=ANALYSES, help="Any of these")
    command.add_argument("--seed", type=int, metavar="N", help="(default: 0)")
    command.add_argument("--worlds", nargs="+", choices=UMAP_WORLDS, help="For umap (default: all)")
