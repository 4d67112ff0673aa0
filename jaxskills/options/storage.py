"""Saving and loading option sets, on Orbax.

A saved set is a folder: `manifest.json` describes the tree and names each class's kind and
version, and `arrays/` is an Orbax checkpoint of its arrays or, in format 2, holds an `.npz`.
Nothing is pickled.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxskills import files
from jaxskills.options import kinds
from jaxskills.options.contract import OptionSet

FORMAT = 2  # the latest that is read. A set is written in 1 unless it needs `_PLAIN`
_MANIFEST, _ARRAYS, _PLAIN = "manifest.json", "arrays", "arrays.npz"


def save(
    path: str | os.PathLike[str], options: OptionSet, sources: Any = None, overwrite: bool = False
) -> None:
    """Write `options` to a new folder, with any `sources` that they came from.

    `overwrite` replaces a saved set, and nothing else, once the new one is wholly written.
    """
    check_target(folder := Path(path).resolve(), overwrite)
    write(folder, {"options": options, "sources": sources})


def write(path: Path, parts: Mapping[str, Any]) -> None:
    """Named trees of arrays and registered classes, which `read` gives back one by one."""
    # Orbax leaves out the NumPy arrays of every process of `jax.distributed` but the first.
    version = 2 if jax.process_index() else 1
    # It refuses a checkpoint without arrays, so the format is one.
    arrays: dict[str, Any] = {"format": np.array(version)}
    manifest = {"format": version} | {name: kinds.describe(x, arrays) for name, x in parts.items()}
    # The old manifest goes first and the new one comes last, so neither meets the other's arrays.
    with files.replacing(path / _MANIFEST) as file, files.replacing(path / _ARRAYS) as folder:
        file.write_text(json.dumps(manifest), encoding="utf-8")
        if version == 1:
            _save_with_orbax(folder, arrays)
        else:
            folder.mkdir()
            np.savez(folder / _PLAIN, **arrays)
        (path / _MANIFEST).unlink(missing_ok=True)


def _save_with_orbax(folder: Path, arrays: dict[str, Any]) -> None:
    try:
        _checkpointer().save(folder.resolve(), arrays)
    except ValueError as error:  # which is how TensorStore reports a full disk
        if found := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


def _checkpointer() -> Any:
    """One that acts alone. By default, Orbax waits for every process of `jax.distributed`."""
    import orbax.checkpoint as ocp

    own = ocp.multihost.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def check_target(path: Path, overwrite: bool, flag: str = "overwrite=True") -> None:
    """Refuse a place that `save` could not or must not write to."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        if not (path / _MANIFEST).exists() or not (path / _ARRAYS).exists():
            raise FileExistsError(f"{path} exists and is not a saved option set")
        if not overwrite:
            raise FileExistsError(f"{path} holds an option set; pass {flag} to replace it")
    above = next(x for x in (path.resolve(), *path.resolve().parents) if x.exists())
    if not above.is_dir() or not os.access(above, os.W_OK):
        raise PermissionError(f"cannot write to {path}: {above} is not a folder that allows it")


def load(path: str | os.PathLike[str]) -> OptionSet:
    """The option set saved at `path`. Its class must have been registered."""
    options: OptionSet = jax.device_put(read(Path(path), "options"))
    return options


def load_sources(path: str | os.PathLike[str]) -> Any:
    """The `sources` that were saved with the set at `path`, with NumPy arrays."""
    return read(Path(path), "sources")


def read(path: Path, part: str) -> Any:
    if not (path / _MANIFEST).is_file():
        raise FileNotFoundError(f"{path} is not a saved option set: it has no {_MANIFEST}")
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        version, description = int(manifest["format"]), manifest[part]
        if version == 2:
            with np.load(path / _ARRAYS / _PLAIN) as archive:
                arrays = dict(archive)
        elif version < 2:
            arrays = _checkpointer().restore((path / _ARRAYS).resolve())
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare ones included
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"the option set at {path} is damaged or cut short: {cause}") from error
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this jaxskills reads up to {FORMAT}: upgrade it"
        )
    try:
        return kinds.build(description, arrays)
    except (KeyError, TypeError) as error:
        raise ValueError(f"the option set at {path} does not fit its manifest: {error}") from error
