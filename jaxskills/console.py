"""What a run shows in the terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

_HEADINGS = (
    "steps to/solve",
    "times fewer/than flat",
    "solved",
    "final/return",
    "final/length",
    "area",
)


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


def print_table(statistics: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> None:
    """The closing table of each setting, from `statistics.summarise`'s rows."""
    for setting, rows in statistics.items():
        table = Table("method", title=setting, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
        for heading in _HEADINGS:
            table.add_column(heading.replace("/", "\n"), justify="right")
        for method, row in rows.items():
            table.add_row(
                method,
                f"{row['steps_to_solve']:,.0f}",
                "" if method.endswith("flat") else _speedup(row),
                f"{row['share_solved']:.0%}",
                f"{row['final_return']:.3f}",
                f"{row['final_length']:.1f}",
                f"{row['area_under_curve']:.3f}",
            )
        if any(row.get("speedup_is_lower_bound") for row in rows.values()):
            table.caption = ">= : flat solved fewer than nine tasks in ten within the budget"
        Console(width=120).print(table)  # a narrow terminal must not cut figures short


def print_times(total: float, phases: Mapping[str, float]) -> None:
    parts = ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in phases.items())
    print(
        f"Took {total:.1f} s. Seconds per phase, compiling included, added over threads:\n  {parts}"
    )


def _speedup(row: Mapping[str, Any]) -> str:
    if "speedup" not in row:
        return ""
    bound = ">=" if row["speedup_is_lower_bound"] else ""
    interval = " [{:.3g}, {:.3g}]".format(*x) if (x := row["speedup_interval"]) else ""
    return f"{bound}{row['speedup']:.3g}{interval}"
