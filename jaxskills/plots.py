"""Learning curves."""

from pathlib import Path

from matplotlib.figure import Figure

from jaxskills.results import Results
from jaxskills.statistics import across_seeds, iqm

# Okabe and Ito's colours, by a method's name without its learner or else by its depth.
_COLOURS = {
    "flat": "black",
    "random-options": "0.55",
    "dec-options": "#0072B2",
    "dec-options-whole": "#009E73",
    "neural-augmented": "#E69F00",
    "dec-options-paper": "#CC79A7",
    "1": "#0072B2",
    "2": "#009E73",
    "3": "#E69F00",
    "4": "#CC79A7",
}


def learning_curves(path: Path, results: Results, against_decisions: bool = False) -> None:
    """Return and share solved against primitive steps, with a column for each setting."""
    figure = Figure(figsize=(4.2 * len(results) + 2.2, 6), layout="constrained")
    axes = figure.subplots(2, len(results), squeeze=False, sharex="col", sharey="row")
    for column, (setting, methods) in zip(axes.T, results.items(), strict=True):
        for method, curves in methods.items():
            colour = _COLOURS.get(method.split("/")[-1]) or _COLOURS.get(method[-1])
            style = "--" if method.startswith(("fracos-paper", "dqn/")) else "-"
            x = iqm(curves.decisions.mean(axis=1), axis=0) if against_decisions else curves.steps
            for ax, values in zip(column, (curves.returns, curves.solved), strict=True):
                centre, band = across_seeds(values)
                ax.plot(x, centre, style, color=colour, label=method)
                if band is not None:
                    ax.fill_between(x, *band, color=colour, alpha=0.18, linewidth=0)
        column[0].set_title(setting)
        column[0].set_xscale("log", nonpositive="mask")
        column[1].set_xlabel("decisions" if against_decisions else "primitive steps")
    for ax in axes.flat:
        ax.grid(alpha=0.25)
        ax.margins(x=0)
    axes[0, 0].set(ylabel="return of the greedy policy")
    axes[1, 0].set(ylabel="share of tasks solved")
    seeds = len(curves.returns)
    title = f"IQM of {seeds} seeds,\n95% intervals" if seeds > 1 else "One seed"
    handles = axes[0, 0].get_lines()
    figure.legend(handles=handles, loc="outside right center", title=title, frameon=False)
    figure.savefig(path, dpi=120)
