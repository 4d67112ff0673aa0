"""What a run has finished, kept so that the same command can go on from there."""

import io
import json
import shutil
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from jaxskills import files, stopping
from jaxskills.options import kinds, storage
from jaxskills.timing import Stopwatch

Name = tuple[str | int, ...]

SNAPSHOT_SECONDS = 60.0


class Store:
    """Finished pieces of work, each written whole or not at all. Without a folder, in memory.

    A piece is one `.npz` file with checksums: there are thousands, and Orbax takes longer to write
    one than some take to compute.
    """

    def __init__(self, folder: Path | None = None, clock: Stopwatch | None = None) -> None:
        self.folder, self.clock = folder, clock or Stopwatch()
        self._memory: dict[Name, Any] = {}  # with a folder, the pieces that `lacking` has read

    def get(self, name: Name) -> Any:
        """The piece, or None. One that is damaged is reported, and counts as not done."""
        if self.folder is None or name in self._memory:
            return self._memory.get(name)
        try:
            content = (path := self.path(name, ".npz")).read_bytes()
        except FileNotFoundError:
            return None
        try:
            with np.load(io.BytesIO(content)) as archive:
                arrays = dict(archive)
            return kinds.build(json.loads(arrays["tree"].tobytes()), arrays)
        except MemoryError:
            raise
        except Exception as error:  # each damaged field of a zip file raises another kind
            _report(path, error)
            path.unlink(missing_ok=True)
            return None

    def put(self, name: Name, value: Any) -> None:
        if self.folder is None:
            self._memory[name] = value
            return
        self._memory.pop(name, None)
        arrays: dict[str, Any] = {}
        with self.clock("saving"), files.replacing(self.path(name, ".npz")) as path:
            tree = json.dumps(kinds.describe(value, arrays)).encode()
            # In one write, since a thread waits for Python's lock after each.
            np.savez(content := io.BytesIO(), tree=np.frombuffer(tree, np.uint8), **arrays)
            path.write_bytes(content.getbuffer())

    def each(
        self, name: Name, seeds: Sequence[int], compute: Callable[[list[int]], Iterable[Any]]
    ) -> list[Any]:
        """Each seed's piece. Those that are not there are computed together, and kept."""
        pieces = {seed: self.get((*name, seed)) for seed in seeds}
        if lacking := [seed for seed in seeds if pieces[seed] is None]:
            stopping.check()
            for seed, piece in zip(lacking, compute(lacking), strict=True):
                self.put((*name, seed), piece)
                pieces[seed] = piece
        return list(pieces.values())

    def lacking(self, names: Sequence[Name], seeds: Sequence[int]) -> list[int]:
        """The seeds for which any of these pieces is not there. The rest are kept at hand."""

        def found(name: Name) -> bool:
            if (piece := self.get(name)) is not None:
                self._memory[name] = piece
            return piece is not None

        return [seed for seed in seeds if not all(found((*x, seed)) for x in names)]

    def need(self, name: Name) -> Any:
        """A piece that this run has made, or that another of its processes has."""
        if (piece := self.get(name)) is None:
            path = self.path(name, ".npz")
            raise OSError(f"{path} is missing; do all processes see that folder?")
        self._memory.pop(name, None)
        return piece

    def path(self, name: Name, suffix: str = "") -> Path:
        assert self.folder is not None
        # Names come from users' files too, so none may read as a path.
        parts = [quote(str(part), safe="").replace(".", "%2E") for part in name]
        return self.folder.joinpath(*parts[:-1], parts[-1] + suffix)


class Snapshots:
    """The state of one long training run, in Orbax. The last two are kept, in case of damage."""

    def __init__(self, store: Store, name: Name) -> None:
        self._folder = store.folder and store.path(name)
        self._clock = store.clock
        self._unsaved: tuple[int, Any] | None = None
        self._saved_at, self._lock = time.monotonic(), threading.Lock()

    def latest(self) -> Any:
        for path in reversed(self._all()):
            try:
                return storage.read(path, "state")
            except (ValueError, FileNotFoundError) as error:
                _report(path, error)
                files.remove(path)
        return None

    def offer(self, step: int, state: Any) -> None:
        """Keep the state at hand, and write it if one is due."""
        self._unsaved = step, state
        if time.monotonic() - self._saved_at > SNAPSHOT_SECONDS:
            self.save()

    def save(self) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, None
            if self._folder and unsaved:
                with self._clock("saving"), files.replacing(self._folder / str(unsaved[0])) as path:
                    storage.write(path, {"state": unsaved[1]})
                files.remove(*self._all()[:-2])
            self._saved_at = time.monotonic()

    def discard(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _all(self) -> list[Path]:
        found = self._folder.glob("[0-9]*") if self._folder else ()
        return sorted(found, key=lambda path: int(path.name))


def _report(path: Path, error: Exception) -> None:
    message = f"the checkpoint {path} is damaged ({error}), so its work is done again"
    warnings.warn(message, stacklevel=3)
