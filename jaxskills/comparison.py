"""Finished runs side by side, each labelled by what sets its config apart."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxskills import console, results, statistics
from jaxskills.names import baseline_of, check_name, family_of
from jaxskills.studies.config import STUDIES

_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "\n": " ",
}
_NOT_IN_LABELS = {"methods", "settings", "games", "discovery", "memory"}
_NOT_IN_LABELS |= {"sources", "source_from", "maps", "target"}
_LONGEST_LABEL = 4  # differences


class Comparison(NamedTuple):
    curves: dict[str, dict[str, statistics.Curves]]  # by setting, then labelled method
    statistics: dict[str, dict[str, dict[str, Any]]]  # likewise; ratios are to the run's own `flat`


def compare(
    runs: Sequence[Path],
    methods: Sequence[str] | None = None,
    settings: Sequence[str] | None = None,
) -> Comparison:
    """Read the runs' folders. Nothing is trained."""
    runs = list({run.resolve(): run for run in map(Path, runs)}.values())
    summaries = [results.read_summary(x) for x in runs]
    all_curves = list(map(results.read_curves, runs, summaries))
    known = [method for run in all_curves for rows in run.values() for method in rows]
    for kind, asked, names in (
        ("method", methods, [*known, *map(family_of, known)]),
        ("setting", settings, [x for run in all_curves for x in run]),
    ):
        for name in asked or ():
            check_name(kind, name, dict.fromkeys(names))
    found = Comparison({}, {})
    for label, run, summary in zip(labels(runs, summaries), all_curves, summaries, strict=True):
        for setting, rows in run.items():
            for method, curves in rows.items():
                wanted = not methods or {method, family_of(method)} & set(methods)
                if wanted and setting in (settings or run):
                    name = f"{method} ({label})" if label else method
                    cost = summary["statistics"][setting][method].get("discovery_steps", 0)
                    row = statistics.summarise(curves, rows.get(baseline_of(method)), cost)
                    found.curves.setdefault(setting, {})[name] = curves
                    found.statistics.setdefault(setting, {})[name] = row
    if not found.curves:
        raise ValueError("no run has those methods in those settings")
    return found


def labels(runs: Sequence[Path], summaries: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each run, its values of the flags on which the runs disagree, or else its folder."""
    flags = [_flags(summary) for summary in summaries]
    names = dict.fromkeys(name for one in flags for name in one)
    differing = [x for x in names if len({json.dumps(one.get(x)) for one in flags}) > 1]
    # A study or a recipe brings many values with it, and says them all.
    for broad in ("study", "recipe"):
        if len({one[broad] for one in flags}) == len(flags):
            differing = [broad] * (len(flags) > 1)
            break
    found = [
        ", ".join(f"{x}={_short(one.get(x))}" for x in differing[:_LONGEST_LABEL]) for one in flags
    ]
    return [
        label if found.count(label) == 1 else f"{label}, {run}".removeprefix(", ")
        for label, run in zip(found, runs, strict=True)
    ]


def _flags(summary: Mapping[str, Any]) -> dict[str, Any]:
    config = summary["config"]
    groups = STUDIES[summary["study"]].config.OVERRIDES if summary["study"] in STUDIES else {}
    skipped = {*_NOT_IN_LABELS, *groups}
    flags = {"study": summary["study"]} | {k: x for k, x in config.items() if k not in skipped}
    for name, (_, prefix, _) in groups.items():
        flags |= {prefix + key: value for key, value in config.get(name, {}).items()}
    return {name.replace("_", "-"): value for name, value in flags.items()}


def _short(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "default" if value is None else str(value)


def latex(table: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> str:
    """The closing table as a `tabular`, for the booktabs package."""
    heading = ["setting", "method", *(x.replace("\n", " ") for x in console.HEADINGS)]
    lines = [rf"\begin{{tabular}}{{ll{'r' * len(console.HEADINGS)}}}", r"\toprule", _row(heading)]
    for setting, rows in table.items():
        lines.append(r"\midrule")
        for number, (method, row) in enumerate(rows.items()):
            lines.append(_row(["" if number else setting, method, *console.cells(method, row)]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _row(cells: Sequence[str]) -> str:
    escaped = (cell.translate(str.maketrans(_LATEX)) for cell in cells)
    return " & ".join(escaped).replace(r"\textgreater{}=", r"$\geq$") + r" \\"
