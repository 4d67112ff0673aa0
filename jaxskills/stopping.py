"""Ending a run early: its threads are told, and whatever is only in memory is saved."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

requested = threading.Event()
_savers: set[Callable[[], None]] = set()


def check() -> None:
    """Called between pieces of work, since a thread cannot be interrupted."""
    if requested.is_set():
        raise KeyboardInterrupt


@contextmanager
def saving(save: Callable[[], None]) -> Iterator[None]:
    """`save` is called if the block is interrupted, from its own thread or the main one."""
    _savers.add(save)
    try:
        yield
    except KeyboardInterrupt:
        save()
        raise
    finally:
        _savers.discard(save)


@contextmanager
def on_signals(message: str) -> Iterator[None]:
    """At Ctrl-C or SIGTERM, save and end the process: a compiled loop could go on for minutes."""

    def stop(number: int, _: Any) -> None:
        for other in before:  # a second signal does not wait for the saving
            signal.signal(other, signal.SIG_DFL)
        cursor = "\x1b[?25h\n" * os.isatty(2)  # which the progress bars hide
        try:
            for save in list(_savers):
                save()
        except OSError as error:
            os.write(2, f"jaxskills: error: {error}\n".encode())
        os.write(2, f"{cursor}jaxskills: interrupted. {message}\n".encode())
        os._exit(128 + number)

    in_main = threading.current_thread() is threading.main_thread()
    before = {x: signal.signal(x, stop) for x in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        sys.stdout.flush()
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
