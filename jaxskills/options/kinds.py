"""The classes that can be saved, and trees of them as JSON and named arrays."""

import dataclasses
import importlib
import importlib.util
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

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
    """The inverse of `describe`, with older versions of a kind upgraded."""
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
