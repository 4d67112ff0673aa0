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
_COLOURS = {"flat": "black", "random-options": "0.55", "dec-options-paper": "#CC79A7"}
_COLOURS |= {
    "dec-options": "#0072B2",
    "dec-options-whole": "#009E73",
    "neural-augmented": "#E69F00",
}
_COLOURS |= {
    f"{family}-{depth}": colour
    for family in ("fracos", "fracos-paper")
    for depth, colour in enumerate(("#0072B2", "#009E73", "#E69F00", "#CC79A7"), start=1)
}
_COLOURS |= {"fracos": "#0072B2", "fracos-ssr": "#009E73", "fracos-paper": "#CC79A7"}
_COLUMNS = 4
_MORE = ("#D62728", "#56B4E9", "#6A3D9A", "#8C564B", "#BCBD22", "#17BECF", "#FF69B4", "#004D40")
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))


def learning_curves(path: Path, results: Results, against_decisions: bool = False) -> None:
    """Return and share solved against primitive steps, with a pair of panels for each setting."""
    styles = _styles(dict.fromkeys(method for methods in results.values() for method in methods))
    legend_width = 0.8 + 0.085 * max(16, *map(len, styles))
    rows, cols = -(-len(results) // _COLUMNS), min(len(results), _COLUMNS)
    figure = Figure(figsize=(4.2 * cols + legend_width, 6 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, cols)
    axes = np.array(
        [grid[i].subgridspec(2, 1).subplots(sharex=True) for i in range(len(results))]
    ).T
    lines, counts = {}, set()
    for column, (setting, methods) in zip(axes.T, results.items(), strict=True):
        for method, curves in methods.items():
            x = iqm(curves.decisions.mean(axis=1), axis=0) if against_decisions else curves.steps
            colour, dashes = styles[method]
            counts.add(len(curves.returns))
            for ax, values in zip(column, (curves.returns, curves.solved), strict=True):
                centre, band = across_seeds(values)
                (lines[method],) = ax.plot(x, centre, linestyle=dashes, color=colour)
                if band is not None:
                    ax.fill_between(
                        x, *band, color=colour, alpha=min(0.18, 1.3 / len(styles)), linewidth=0
                    )
        column[0].set_title(setting, parse_math=False)
        column[0].set_xscale("log", nonpositive="mask")
        column[1].set(
            xlabel="decisions" if against_decisions else "primitive steps", ylim=(-0.03, 1.03)
        )
    for ax in axes.flat:
        ax.grid(alpha=0.25)
        ax.margins(x=0)
    for upper, lower in axes.T[::_COLUMNS]:
        upper.set(ylabel="return")
        lower.set(ylabel="share of tasks solved")
    _save(path, figure, lines, counts)


def normalised_returns(path: Path, panels: Mapping[str, Mapping[str, tuple[Any, Any]]]) -> None:
    """The IQM of each panel's and method's scores, [seeds, games, evaluations], against steps."""
    styles = _styles(dict.fromkeys(method for methods in panels.values() for method in methods))
    figure = Figure(figsize=(4.6 * len(panels) + 2.2, 3.8), layout="constrained")
    axes, lines, counts = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0], {}, set()
    for ax, (title, methods) in zip(axes, panels.items(), strict=True):
        for method, (steps, scores) in methods.items():
            colour, dashes = styles[method]
            counts.add(len(scores))
            (lines[method],) = ax.plot(
                steps, iqm(np.vstack(scores), 0), linestyle=dashes, color=colour
            )
            if len(scores) > 1:
                band = np.transpose([stratified_interval(x) for x in np.moveaxis(scores, 2, 0)])
                ax.fill_between(steps, *band, color=colour, alpha=0.15, linewidth=0)
        ax.set(title=title, xlabel="primitive steps after the warm-up")
        ax.grid(alpha=0.25)
        ax.margins(x=0)
    axes[0].set(ylabel="min-max normalised return")
    _save(path, figure, lines, counts)


def _save(path: Path, figure: Figure, lines: dict[str, Any], counts: set[int]) -> None:
    """With a legend that says how many seeds there were."""
    seeds = " or ".join(map(str, sorted(counts)))
    title = "One seed" if counts == {1} else f"IQM of {seeds} seeds,\n95% intervals"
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
