"""What a run shows in the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

from jaxskills.names import family_of

HEADINGS = (
    "steps to\nsolve",
    "times fewer\nthan flat",
    "solved",
    "final\nreturn",
    "final\nlength",
    "area",
)
_COSTS = "discovery\nsteps", "tasks to\npay back"


def progress_bars() -> progress.Progress:
    """Bars on standard error, so that standard output holds only the results."""
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True),
        refresh_per_second=2,
        speed_estimate_period=600,
    )


def print_rows(
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    left: Sequence[str],
    title: str = "",
    caption: str = "",
) -> None:
    """A table of plain text. The columns with a heading in `left` are not numbers."""
    table = Table(title=title, caption=caption, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for heading in headings:
        table.add_column(heading, justify="left" if heading in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    # A narrow terminal must not cut figures short.
    Console(width=140, markup=False, emoji=False, highlight=False).print(table)


def cells(method: str, row: Mapping[str, Any]) -> list[str]:
    """Under `HEADINGS`, a row from `statistics.summarise`."""
    return [
        f"{row['steps_to_solve']:,.0f}",
        "" if family_of(method.partition(" ")[0]) == "flat" else _speedup(row),
        f"{row['share_solved']:.0%}",
        f"{row['final_return']:.3f}",
        f"{row['final_length']:.1f}",
        f"{row['area_under_curve']:.3f}",
    ]


def print_table(statistics: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> None:
    """The closing table of each setting."""
    for setting, rows in statistics.items():
        bounded = any(row.get("speedup_is_lower_bound") for row in rows.values())
        caption = ">= : flat solved fewer than nine tasks in ten within the budget" * bounded
        costly = any("discovery_steps" in row for row in rows.values())
        lines = [[name, *cells(name, row), *_costs(row) * costly] for name, row in rows.items()]
        print_rows(["method", *HEADINGS, *_COSTS * costly], lines, ["method"], setting, caption)


def print_summary(summary: Mapping[str, Any]) -> None:
    """What a study ends with."""
    print_table(summary["statistics"])
    if "returns" in summary:
        print_returns(summary["returns"])
    print_times(**summary["seconds"])


def print_returns(returns: Mapping[str, Mapping[str, Any]]) -> None:
    """Each method's final mean return in each game, and normalised over all."""
    methods = dict.fromkeys(method for row in returns.values() for method in row)
    lines = [
        [
            name,
            *(_estimate(row[x]["value"], row[x]["interval"]) if x in row else "" for x in methods),
        ]
        for name, row in returns.items()
    ]
    print_rows(["setting", *methods], lines, ["setting"], "final return")


def print_sweep(settings: Mapping[str, Any]) -> None:
    """Each method's best point."""
    for setting, entry in settings.items():
        lines = [
            [
                method,
                " ".join(f"{name}={row['learner'][name]}" for name in row["points"][0]["values"]),
                *([f"{row['score']:.3f}"] if "score" in row else []),
                f"{row['steps_to_solve']:,}",
                f"{row['share_solved']:.0%}",
                f"{sum(x['diverged'] > 0 for x in row['points'])} of {len(row['points'])}",
            ]
            for method, row in entry["methods"].items()
        ]
        scored = any("score" in row for row in entry["methods"].values())
        print_rows(
            [
                "method",
                "best",
                *["normalised\nreturn"] * scored,
                HEADINGS[0],
                "solved",
                "points\ndiverged",
            ],
            lines,
            ["method", "best"],
            setting,
        )


def print_times(total: float, phases: Mapping[str, float]) -> None:
    parts = ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in phases.items())
    print(
        f"Took {total:.1f} s. Seconds per phase, compiling included, added over threads:\n  {parts}"
    )


def _costs(row: Mapping[str, Any]) -> list[str]:
    if "discovery_steps" not in row:
        return ["", ""]
    tasks = row["tasks_to_pay_back"]
    return [f"{row['discovery_steps']:,.0f}", f"{tasks:,}" if tasks else "never"]


def _speedup(row: Mapping[str, Any]) -> str:
    if "speedup" not in row:
        return ""
    bound = ">=" if row["speedup_is_lower_bound"] else ""
    return bound + _estimate(row["speedup"], row["speedup_interval"])


def _estimate(value: float, interval: Sequence[float] | None) -> str:
    return f"{value:.3g}" + (" [{:.3g}, {:.3g}]".format(*interval) if interval else "")
