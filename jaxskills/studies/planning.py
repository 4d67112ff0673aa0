"""Settling a config: overrides, tuned values and the steps to evaluate at."""

import dataclasses
import importlib
import json
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from jaxskills.names import check_name
from jaxskills.studies.config import STUDIES

T = TypeVar("T")
Grid = Mapping[str, Sequence[Any]]


def study_module(name: str) -> Any:
    check_name("study", name, STUDIES)
    return importlib.import_module(f"jaxskills.studies.{name}")


def square_side(name: str, example: str = "14x14") -> int:
    """The side in a setting's name, such as `14x14`."""
    match = re.fullmatch(r"([1-9]\d*)x\1", name)
    if not match:
        raise ValueError(f"unknown setting {name!r}; give a square size such as {example}")
    return int(match[1])


def changed(settings: T, changes: Mapping[str, Any]) -> T:
    """A dataclass of settings with some of its fields replaced."""
    for name in changes:
        check_name("hyperparameter", name, vars(settings))
    changes = {name: tuple(x) if isinstance(x, list) else x for name, x in changes.items()}
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]


class Tuned:
    """Tuned values: those that ship for a study, under those of any files that a sweep wrote."""

    def __init__(
        self, study: str, shipped: str | None, files: Sequence[Path | None], pooled: bool = False
    ) -> None:
        """`pooled` says that the settings were tuned as one, so that none borrows its values."""
        self._pooled = pooled
        ours = [resources.files(__package__) / "tuned" / f"{shipped}.json"] if shipped else []
        self._files = {
            file: _read_tuned(file, shipped if file in ours else study)
            for file in (*ours, *filter(None, files))
        }
        self._needed, self._lacking, self._borrowed = bool(shipped), set[str](), False

    def value(self, settings: Sequence[str], name: str) -> Any:
        """What the last file has for the first of `settings` in it, or None."""
        return next((entry[name] for _, _, entry in self._entries(settings) if name in entry), None)

    def learner(self, settings: Sequence[str], method: str, base: T) -> T:
        """`base` with the method's tuned values, if there are any."""
        for file, setting, entry in self._entries(settings):
            if method in entry["methods"]:
                self._borrowed |= setting != settings[0] and not self._pooled
                try:
                    return changed(base, entry["methods"][method]["learner"])
                except (KeyError, TypeError, ValueError) as error:
                    raise ValueError(f"{file} has invalid values for {method}: {error}") from error
        self._lacking.add(method)
        return base

    def missing(self, methods: tuple[str, ...]) -> tuple[str, ...]:
        """The methods to tune before a run, after `learner` has been asked for each.

        Where values were tuned on another setting, tuning only some would favour them.
        """
        if not self._needed or not self._lacking:
            return ()
        return tuple(method for method in methods if self._borrowed or method in self._lacking)

    def _entries(self, settings: Sequence[str]) -> list[tuple[Any, str, dict[str, Any]]]:
        return [
            (file, x, found[x])
            for file, found in reversed(self._files.items())
            for x in settings
            if x in found
        ]


def _read_tuned(file: Any, study: str | None) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
        settings = {
            name: x | {"methods": dict(x["methods"])} for name, x in content["settings"].items()
        }
        its_study = content["study"]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file} is not a file of tuned values: {error!r}") from error
    if its_study != study:
        raise ValueError(f"{file} was tuned for {its_study}, not {study}")
    return settings


def evaluation_steps(budget: int, first: int = 50) -> NDArray[np.int32]:
    """Step counts that end in `budget` and are at most 10% apart."""
    steps = [min(first, max(budget // 2, 1))]
    while steps[-1] < budget:
        steps.append(min(steps[-1] + max(steps[-1] // 10, 1), budget))
    return np.array(steps, np.int32)
