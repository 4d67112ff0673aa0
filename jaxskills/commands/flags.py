"""Flags for the annotated fields of a dataclass, and config files that stand for them."""

import argparse
import dataclasses
import json
import tomllib
import types
import typing
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

from jaxskills.names import check_name


class Parser(argparse.ArgumentParser):
    """Reports a fault as a `ValueError`, and leaves out of its result the flags not given."""

    def __init__(self, **settings: Any) -> None:
        self.known: list[str] = []  # every flag
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)
        self.flags: dict[str, argparse.Action] = {}

    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        self.known += [name for name in names if name.startswith("--")]
        return super().add_argument(*names, **settings)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def add_fields(self, cls: type, title: str, group: str = "", prefix: str = "") -> None:
        """A flag `--<prefix><field>` for each `Annotated` field, kept as `<group>.<field>`."""
        section = self.add_argument_group(title)
        for field in dataclasses.fields(cls):
            # A method's settings extend its learner's, which have flags of their own.
            inherited = group and field.name not in cls.__annotations__
            if typing.get_origin(field.type) is Annotated and not inherited:
                kind, text = typing.get_args(field.type)
                if not group and isinstance(field.default, str | int | float):
                    text += f" (default: {field.default})"
                name = prefix + field.name.replace("_", "-")
                self.known.append(f"--{name}")
                self.flags[name] = section.add_argument(
                    f"--{name}", dest=f"{group}.{field.name}", help=text, **_reader(kind)
                )

    def read_config(self, path: Path) -> dict[str, Any]:
        """The values in a TOML or JSON file whose keys are the flags' names."""
        try:
            loads = json.loads if path.suffix.lower() == ".json" else tomllib.loads
            entries = loads(path.read_text(encoding="utf-8-sig"))
            if not isinstance(entries, dict):
                raise ValueError("it must map the names of flags to values")
            if isinstance(entries.get("settings"), dict):  # what a sweep writes
                return {"tuned": path}
            words = [word for entry in entries.items() for word in self._words(*entry)]
            return vars(self.parse_args(words))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error

    def _words(self, key: str, value: Any) -> list[str]:
        name = key.lower().replace("_", "-")
        check_name("key", name, self.flags)
        if isinstance(value, bool) and isinstance(self.flags[name], argparse.BooleanOptionalAction):
            return [f"--{name}" if value else f"--no-{name}"]
        if isinstance(value, list) and self.flags[name].nargs == "+":
            for item in value:
                if str(item).startswith("-"):
                    raise ValueError(f"{key} cannot hold {item!r}")
            return [f"--{name}", *map(str, value)]
        return [f"--{name}={value}"]


def _reader(kind: Any) -> dict[str, Any]:
    if isinstance(kind, types.UnionType):  # `X | None`
        kind = typing.get_args(kind)[0]
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(kind) is Literal:
        return {"type": str.lower, "choices": typing.get_args(kind)}
    if typing.get_origin(kind) is tuple:
        return _reader(typing.get_args(kind)[0]) | {"nargs": "+"}
    return {"type": kind, "metavar": {int: "N", float: "X", str: "NAME", Path: "PATH"}[kind]}
