"""The `jaxskills` command. JAX loads only once the arguments have been read."""

import importlib
import os
import platform
import re
import sys
import traceback
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxskills import machines, stopping
from jaxskills.commands.arguments import read_arguments
from jaxskills.studies.running import Resumable
from jaxskills.timing import Stopwatch


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input gives one line on standard error, and the status 2."""
    status = 1
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            status = _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        print("jaxskills: interrupted", file=sys.stderr)
        status = 130
    except SystemExit as stop:  # as after --help
        status = bool(stop.code)
        raise
    finally:
        if status and machines.asked_for():  # a tidy exit would wait for the other processes
            if sys.exception():
                traceback.print_exc()
            os._exit(status)
    return status


def _run(argv: Sequence[str]) -> int:
    try:
        job = _prepare(argv)
    except (ValueError, OSError) as error:
        _say("error", error)
        return 2
    try:
        if isinstance(job, Resumable):
            with stopping.on_signals(job.advice):
                job.run()
        else:
            job()
    except (OSError, MemoryError) as error:
        _say("error", f"{error}. {job.advice}" if isinstance(job, Resumable) else error)
        return 1
    return 0


def _prepare(argv: Sequence[str]) -> Any:
    given = {"clock": Stopwatch()} | read_arguments(argv)
    if "jax" not in sys.modules:  # a program that calls `main` keeps its own settings
        _keep_compiled_programs()
        if given.get("study", "arcade") != "arcade":  # long loops over tiny arrays suit no GPU
            os.environ.setdefault("JAX_PLATFORMS", "cpu")
    if "study" in given and machines.asked_for():
        machines.join()
    return importlib.import_module(f"jaxskills.commands.{given['module']}").prepare(given)


def _keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, unless the user has set its variables."""
    with suppress(OSError, RuntimeError):  # without a home to write to, every start is cold
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            (cache := caches / "jaxskills" / _processor()).mkdir(parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        # On some Xeons XLA logs a false alarm for every program that it loads (openxla/xla 44565).
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def _processor() -> str:
    """Nodes that share a home must not run code that was compiled for each other's processors."""
    info = Path("/proc/cpuinfo")
    features = re.search(rb"^(flags|Features).*", info.read_bytes() if info.exists() else b"", re.M)
    return f"{platform.machine()}-{zlib.crc32(features[0] if features else b''):08x}"


def _say(kind: str, message: object) -> None:
    print(f"jaxskills: {kind}: {message}", file=sys.stderr, flush=True)
