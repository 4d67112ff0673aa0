"""A CSV file with a row for each step, as people and spreadsheets save it."""

import array
import csv
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxskills.hyperparameters import check_data_size

_KNOWN = ("episode", "action", "task", "reward", "success", "step")
_ALIASES = {"t": "step", "timestep": "step", "time_step": "step", "is_success": "success"}
_ALIASES |= {name + ending: name for name in _KNOWN for ending in ("s", "_id")}
_NOT_OBSERVED = {"", "done", "terminated", "truncated", "terminal", "timeout"}
_TRUTH = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "": 0.0}
_TITLE_LINES = 50


class Sheet(NamedTuple):
    columns: dict[str, Any]  # the arguments of `from_arrays`
    lines: np.ndarray  # [steps] where each row is in the file
    ignored: list[str]


def read(path: Path, obs_columns: Sequence[str] | None) -> Sheet:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header_line, separator, names = _find_header(file)
        place = _places(names, obs_columns)
        observed = place.pop("obs")
        labels: dict[str, list[str]] = {x: [] for x in ("episode", "task") if x in place}
        scalars = [name for name in place if name not in labels]
        numeric = [place[name][0] for name in scalars] + observed
        pick, numbers = itemgetter(*numeric), _Numbers([names[i] for i in numeric], separator)
        lines: list[int] = []
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                line = header_line + reader.line_num
                if not any(map(str.strip, row)):
                    continue
                if len(row) < len(names) or any(map(str.strip, row[len(names) :])):
                    raise ValueError(
                        f"line {line} has {len(row)} cells, but the header has {len(names)}"
                    )
                for name, column in labels.items():
                    column.append(_label(row[place[name][0]], name, line))
                numbers.add(pick(row), line)
                lines.append(line)
                if len(lines) == 1000:
                    _check_likely_size(path, row, len(observed))
        except csv.Error as error:
            raise ValueError(f"line {header_line + reader.line_num}: {error}") from error
    values = numbers.finish()
    columns = {name: np.array(column) for name, column in labels.items()}
    columns |= dict(zip(scalars, values.T, strict=False)) | {"obs": values[:, len(scalars) :]}
    used = {*numeric, *(place[name][0] for name in labels)}
    ignored = [x for i, x in enumerate(names) if i not in used and x not in _NOT_OBSERVED]
    return _in_step_order(Sheet(columns, np.array(lines), ignored))


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Its line, its separator and its names. Whatever stands above it is a title."""
    for number, line in enumerate(itertools.islice(lines, _TITLE_LINES), start=1):
        for separator in ",;\t|":
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:  # under the wrong separator, a wide header is one overlong cell
                continue
            names = list(map(_name, cells))
            if {"episode", "action"} <= set(names):
                while not names[-1]:
                    names.pop()
                return number, separator, names
    raise ValueError(f"no line of the first {_TITLE_LINES} names the columns episode and action")


def _name(text: str) -> str:
    name = re.sub(r"[\W_]+", "_", text.casefold()).strip("_")
    return "" if name.startswith("unnamed") else _ALIASES.get(name, name)  # pandas' index


def _places(names: list[str], obs_columns: Sequence[str] | None) -> dict[str, list[int]]:
    """The positions of each known column, and of the observation's."""
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"the header has the column {twice[0]!r} twice")
    position = {name: number for number, name in enumerate(names)}
    others = [name for name in names if name not in _KNOWN and name not in _NOT_OBSERVED]
    observed = [_name(name) for name in obs_columns] if obs_columns else _observed(others)
    if missing := [name for name in observed if name not in position]:
        raise ValueError(f"there is no column {missing[0]!r}; the header has {', '.join(names)}")
    known = {name: [position[name]] for name in _KNOWN if name in names and name not in observed}
    return known | {"obs": [position[name] for name in observed]}


def _observed(names: list[str]) -> list[str]:
    """The observation's columns, in an order that does not depend on the file's."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for name in names:
        if match := re.fullmatch(r"(\D*?)_?(\d+)", name):
            families[match[1]][int(match[2])] = name
    usual = [families[x] for x in ("obs", "observation", "state") if x in families]
    family = next(iter(usual or [x for x in families.values() if len(x) == len(names)]), None)
    if family:
        numbers = range(min(min(family), 1), max(family) + 1)
        if gap := next((number for number in numbers if number not in family), None):
            raise ValueError(f"the observation's columns skip the number {gap}")
        return [family[number] for number in numbers]
    if len(names) == 1:
        return names
    if not names:
        raise ValueError("no column holds the observation; add obs_0, obs_1 and so on")
    raise ValueError(
        "the order of the observation's columns is not clear; name them obs_0, obs_1 and so on, or "
        f"list them in the world's order, as in: --obs-columns {' '.join(names[:12])}"
    )


def _label(cell: str, name: str, line: int) -> str:
    label = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    if label in ("", "nan"):
        raise ValueError(f"line {line}: {name} is {'NaN' if label else 'empty'}")
    return label.removesuffix(".0")


class _Numbers:
    """Rows of numbers, with a decimal point or, where commas do not separate cells, a comma."""

    def __init__(self, names: list[str], separator: str) -> None:
        self.names, self.commas_allowed = names, separator != ","
        self.values = array.array("f")
        self.first: dict[str, str] = {}  # where each way of writing a number was first seen

    def add(self, cells: Sequence[str], line: int) -> None:
        try:
            self.values.fromlist(list(map(float, cells)))
        except ValueError:
            named = zip(self.names, cells, strict=True)
            self.values.fromlist([self._unusual(name, cell, line) for name, cell in named])
        if self.commas_allowed and "point" not in self.first and "." in "".join(cells):
            self.first["point"] = f"line {line}"

    def _unusual(self, name: str, cell: str, line: int) -> float:
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        if "," in text and self.commas_allowed:
            groups = re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text)
            self.first.setdefault("either" if groups else "comma", f"line {line} ({cell!r})")
            text = text.replace(",", ".")
        try:
            truth = name == "success" or text.casefold() in ("true", "false")
            return _TRUTH[text.casefold()] if truth and text.casefold() in _TRUTH else float(text)
        except ValueError:
            shown = repr(cell[:40]) if text else "empty"
            raise ValueError(f"line {line}: {name} is {shown}, but it must be a number") from None

    def finish(self) -> np.ndarray:
        comma = self.first.get("comma") or self.first.get("either")
        if comma and "point" in self.first:
            raise ValueError(
                f"{comma} has a comma in a number and {self.first['point']} a point; use one "
                "decimal mark, and none for thousands"
            )
        if comma and "comma" not in self.first:
            raise ValueError(
                f"{comma} has a comma that could mark decimals or thousands; use a decimal point"
            )
        return np.frombuffer(self.values, np.float32).reshape(-1, len(self.names))


def _check_likely_size(path: Path, row: list[str], features: int) -> None:
    """Refuse a file far past the limits without reading it all."""
    rows = path.stat().st_size // (sum(map(len, row)) + len(row))
    try:
        check_data_size(rows // 2, features)
    except ValueError as error:
        raise ValueError(f"it has about {rows:,} rows; even half is too many: {error}") from None


def _in_step_order(sheet: Sheet) -> Sheet:
    """Sort each episode by its `step` column, if there is one, and keep the episodes' order."""
    columns = dict(sheet.columns)
    if (step := columns.pop("step", None)) is None or len(step) == 0:
        return sheet._replace(columns=columns)
    if not (finite := np.isfinite(step)).all():
        raise ValueError(f"line {sheet.lines[finite.argmin()]}: step must be a finite number")
    labels = np.column_stack([columns[name] for name in ("task", "episode") if name in columns])
    _, first, group = np.unique(labels, axis=0, return_index=True, return_inverse=True)
    order = np.lexsort((step, first[group]))
    twice = np.flatnonzero((np.diff(group[order]) == 0) & (np.diff(step[order]) == 0))
    if len(twice):
        one, other = sheet.lines[order[twice[0] : twice[0] + 2]]
        raise ValueError(f"lines {one} and {other} are the same step of one episode")
    return Sheet({name: x[order] for name, x in columns.items()}, sheet.lines[order], sheet.ignored)
