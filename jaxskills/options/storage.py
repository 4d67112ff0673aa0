"""Saving and loading option sets, on Orbax.

A saved set is a folder: `manifest.json` describes the tree and names each class's kind and
version, and `arrays/` is an Orbax checkpoint of its arrays or, in format 2, holds an `.npz`.
Nothing is pickled.
"""

import dataclasses
import importlib
import importlib.util
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxskills.options.contract import OptionSet

FORMAT = 2  # the latest that is read. A set is written in 1 unless it needs `_PLAIN`
_PLAIN = "arrays.npz"
_MANIFEST = "manifest.json"

T = TypeVar("T", bound=type)
Fields = dict[str, Any]


class _Kind(NamedTuple):
    cls: type
    version: int
    upgrades: Mapping[int, Callable[[Fields], Fields]]


_KINDS: dict[str, _Kind] = {}


def register(
    kind: str, version: int = 1, upgrades: Mapping[int, Callable[[Fields], Fields]] | None = None
) -> Callable[[T], T]:
    """A class decorator that lets a dataclass be saved under the name `kind`.

    `upgrades[v]` turns the fields that version `v` saved into those of version `v + 1`.
    """

    def add(cls: T) -> T:
        # A notebook that runs a cell again defines a new class of the same name.
        if kind in _KINDS and _name(_KINDS[kind].cls) != _name(cls):
            raise ValueError(f"the kind {kind!r} already belongs to {_name(_KINDS[kind].cls)}")
        _KINDS[kind] = _Kind(cls, version, upgrades or {})
        return cls

    return add


def save(
    path: str | os.PathLike[str], options: OptionSet, sources: Any = None, overwrite: bool = False
) -> None:
    """Write `options` to a new folder, with any `sources` that they came from.

    `overwrite` replaces a saved set, and nothing else, once the new one is wholly written.
    """
    check_target(Path(path).resolve(), overwrite)
    write(Path(path), {"options": options, "sources": sources})


def write(path: Path, parts: Mapping[str, Any]) -> None:
    """Named trees of arrays and registered classes, which `read` gives back one by one."""
    # Orbax leaves out the NumPy arrays of every process of `jax.distributed` but the first.
    version = 2 if jax.process_index() else 1
    # It refuses a checkpoint without arrays, so the format is one.
    arrays: dict[str, Any] = {"format": np.array(version)}
    path = path.resolve()
    parts = {name: describe(part, arrays) for name, part in parts.items()}
    path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path, prefix=".writing-") as folder:
        staging = Path(folder)
        try:
            if version == 1:
                _checkpointer().save(staging / "arrays", arrays)
            else:
                (staging / "arrays").mkdir()
                np.savez(staging / "arrays" / _PLAIN, **arrays)
        except ValueError as error:  # which is how TensorStore reports a full disk
            found = re.search(r"os_error_code='(\d+)'", str(error))
            if not found:
                raise
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from error
        (staging / _MANIFEST).write_text(json.dumps({"format": version, **parts}), encoding="utf-8")
        (path / _MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(path / "arrays", ignore_errors=True)
        for name in ("arrays", _MANIFEST):
            (staging / name).rename(path / name)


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
        if not (path / _MANIFEST).exists() or not (path / "arrays").exists():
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
            with np.load(path / "arrays" / _PLAIN) as archive:
                arrays = dict(archive)
        elif version < FORMAT:
            arrays = _checkpointer().restore((path / "arrays").resolve())
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare ones included
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"the option set at {path} is damaged or cut short: {cause}") from error
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this jaxskills reads up to {FORMAT}: upgrade it"
        )
    return build(description, arrays)


def describe(value: Any, arrays: dict[str, Any]) -> Any:
    """`value` as JSON, with its arrays moved into `arrays`."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        array = np.asarray(value)
        if array.size == 0:  # which Orbax cannot store
            return {"empty": array.shape, "dtype": array.dtype.name}
        name = f"a{len(arrays)}"
        arrays[name] = array
        return {"array": name}
    if type(value) in (list, tuple):
        return {type(value).__name__: [describe(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": [describe(item, arrays) for item in value.items()]}
    for kind, entry in _KINDS.items():
        if _name(entry.cls) == _name(type(value)):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            described = {name: describe(item, arrays) for name, item in fields.items()}
            return {"kind": kind, "version": entry.version, "fields": described}
    raise TypeError(
        f"cannot save the class {_name(type(value))}: it needs jaxskills.options.register"
    )


def build(description: Any, arrays: Mapping[str, Any]) -> Any:
    match description:
        case {"array": name}:
            return np.asarray(arrays[name])
        case {"empty": shape, "dtype": dtype}:
            return np.empty(shape, dtype)
        case {"list": items}:
            return [build(item, arrays) for item in items]
        case {"tuple": items}:
            return tuple(build(item, arrays) for item in items)
        case {"dict": items}:
            return dict(build(item, arrays) for item in items)
        case {"kind": kind, "version": version, "fields": fields}:
            entry = _find(kind)
            if version > entry.version:
                raise ValueError(
                    f"the saved {kind!r} has version {version}, and this code reads up to "
                    f"{entry.version}: upgrade it"
                )
            fields = {name: build(item, arrays) for name, item in fields.items()}
            for old in range(version, entry.version):
                if old not in entry.upgrades:
                    raise ValueError(f"{kind!r} registers no upgrade from its version {old}")
                fields = entry.upgrades[old](fields)
            return entry.cls(**fields)
    return description


def _find(kind: str) -> _Kind:
    # Ours register themselves on import: "fracos/nearest" with its package, and
    # "agents/trajectories" with its module.
    if re.fullmatch(r"[a-z]\w*/[a-z][\w-]*", kind):
        package, name = kind.replace("-", "_").split("/")
        for module in (f"jaxskills.{package}", f"jaxskills.{package}.{name}"):
            if kind in _KINDS or not importlib.util.find_spec(module):
                break
            if not hasattr(importlib.import_module(module), "__path__"):
                break
    if kind not in _KINDS:
        raise ValueError(f"unknown kind {kind!r}: import the module that registers it, then load")
    return _KINDS[kind]


def _name(cls: type) -> str:
    """Without a user's module, whose name differs as the file is run, imported or pasted."""
    ours = cls.__module__.startswith("jaxskills.")
    return f"{cls.__module__}.{cls.__qualname__}" if ours else cls.__qualname__
