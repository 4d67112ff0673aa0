"""`jaxskills report`."""

from collections.abc import Callable
from typing import Any

from jaxskills import comparison, console, files, plots


def prepare(given: dict[str, Any]) -> Callable[[], None]:
    compared = comparison.compare(given["runs"], given.get("methods"), given.get("settings"))
    names = "curves.pdf", "curves-decisions.pdf", "table.tex"
    folder = files.claim_files(given.get("out"), "report", names, "overwrite" in given)

    def work() -> None:
        console.print_table(compared.statistics)
        for name, against_decisions in (("curves.pdf", False), ("curves-decisions.pdf", True)):
            plots.learning_curves(folder / name, compared.curves, against_decisions)
        (folder / "table.tex").write_text(comparison.latex(compared.statistics), encoding="utf-8")
        print(f"The figures and the table are in {folder}")

    return work
