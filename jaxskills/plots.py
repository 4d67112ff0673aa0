"""Learning curves."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxskills.names import family_of
from jaxskills.results import Results
from jaxskills.statistics import across_seeds, iqm, stratified_interval

# Okabe and Ito's colours for the main methods, by name without the learner. The rest take turns.
_BLUE, _GREEN, _ORANGE, _PINK = _BY_DEPTH = "#0072B2", "#009E73", "#E69F00", "#CC79A7"
_COLOURS = {"flat": "black", "random-options": "0.55", "neural-augmented": _ORANGE}
_COLOURS |= {"dec-options": _BLUE, "dec-options-whole": _GREEN, "dec-options-paper": _PINK}
_COLOURS |= {"fracos": _BLUE, "fracos-ssr": _GREEN, "fracos-paper": _PINK}
_COLOURS |= {
    f"{family}-{depth}": colour
    for family in ("fracos", "fracos-paper")
    for depth, colour in enumerate(_BY_DEPTH, start=1)
}
_COLUMNS = 4
_MORE = ("#D62728", "#56B4E9", "#6A3D9A", "#8C564B", "#BCBD22", "#17BECF", "#FF69B4", "#004D40")
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))


def learning_curves(path: Path, results: Results, against_decisions: bool = False) -> None:
    """Return and share solved against primitive steps, with a pair of panels for each setting."""
    legend, rows, cols = _Legend(results), -(-len(results) // _COLUMNS), min(len(results), _COLUMNS)
    legend_width = 0.8 + 0.085 * max(16, *map(len, legend.styles))
    figure = Figure(figsize=(4.2 * cols + legend_width, 6 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, cols)
    for number, (setting, methods) in enumerate(results.items()):
        upper, lower = np.array(grid[number].subgridspec(2, 1).subplots(sharex=True))
        for method, curves in methods.items():
            x = iqm(curves.decisions.mean(axis=1), axis=0) if against_decisions else curves.steps
            for ax, values in ((upper, curves.returns), (lower, curves.solved)):
                legend.plot(ax, method, len(values), x, *across_seeds(values))
        upper.set_title(setting, parse_math=False)
        upper.set_xscale("log", nonpositive="mask")
        lower.set_xlabel("decisions" if against_decisions else "primitive steps")
        lower.set_ylim(-0.03, 1.03)
        if number % _COLUMNS == 0:
            upper.set_ylabel("return")
            lower.set_ylabel("share of tasks solved")
    legend.save(path, figure)


def normalised_returns(path: Path, panels: Mapping[str, Mapping[str, tuple[Any, Any]]]) -> None:
    """The IQM of each panel's and method's scores, [seeds, games, evaluations], against steps."""
    legend = _Legend(panels)
    figure = Figure(figsize=(4.6 * len(panels) + 2.2, 3.8), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    for ax, (title, methods) in zip(axes, panels.items(), strict=True):
        for method, (steps, scores) in methods.items():
            intervals: Any = [stratified_interval(x) for x in np.moveaxis(scores, 2, 0)]
            band = np.transpose(intervals) if len(scores) > 1 else None
            legend.plot(ax, method, len(scores), steps, iqm(np.vstack(scores), 0), band)
        ax.set(title=title, xlabel="primitive steps after the warm-up")
    axes[0].set(ylabel="min-max normalised return")
    legend.save(path, figure)


class _Legend:
    """Draws each method alike in every panel, and says how many seeds there were."""

    def __init__(self, panels: Mapping[str, Mapping[str, Any]]) -> None:
        self.styles = _styles(dict.fromkeys(method for x in panels.values() for method in x))
        self._lines, self._seeds = dict[str, Any](), set[int]()

    def plot(self, ax: Any, method: str, seeds: int, x: Any, centre: Any, band: Any) -> None:
        (colour, dashes), alpha = self.styles[method], min(0.18, 1.3 / len(self.styles))
        (self._lines[method],) = ax.plot(x, centre, linestyle=dashes, color=colour)
        if band is not None:
            ax.fill_between(x, *band, color=colour, alpha=alpha, linewidth=0)
        ax.grid(alpha=0.25)
        ax.margins(x=0)
        self._seeds.add(seeds)

    def save(self, path: Path, figure: Figure) -> None:
        lines, seeds = self._lines, " or ".join(map(str, sorted(self._seeds)))
        title = "One seed" if seeds == "1" else f"IQM of {seeds} seeds,\n95% intervals"
        legend = figure.legend(
            lines.values(), lines, loc="outside right center", title=title, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        figure.savefig(path, dpi=120)


def _styles(methods: Iterable[str]) -> dict[str, tuple[str, Any]]:
    """A colour for each family, and other dashes each time that a colour comes again."""
    colours, spare, used, styles = dict(_COLOURS), itertools.cycle(_MORE), Counter[str](), {}
    for method in methods:
        family = family_of(method.partition(" ")[0])  # a label may follow
        colour = colours[family] = colours.get(family) or next(spare)
        styles[method] = colour, _DASHES[used[colour] % len(_DASHES)]
        used[colour] += 1
    return styles
