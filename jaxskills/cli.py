"""The `jaxskills` command. JAX loads only once the arguments have been read."""

import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from jaxskills.commands.arguments import read_arguments
from jaxskills.timing import Stopwatch


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input gives one line on standard error, and the status 2."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            try:
                job = _prepare(sys.argv[1:] if argv is None else argv)
            except (ValueError, OSError) as error:
                _say("error", error)
                return 2
            job()
    except OSError as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        print("jaxskills: interrupted", file=sys.stderr)
        return 130
    return 0


def _prepare(argv: Sequence[str]) -> Callable[[], Any]:
    given = {"clock": Stopwatch()} | read_arguments(argv)
    return importlib.import_module(f"jaxskills.commands.{given['module']}").prepare(given)


def _say(kind: str, message: object) -> None:
    print(f"jaxskills: {kind}: {message}", file=sys.stderr)
