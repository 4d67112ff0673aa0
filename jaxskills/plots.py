"""Learning curves."""

from pathlib import Path

from matplotlib.figure import Figure

from jaxskills.results import Results
from jaxskills.statistics import across_seeds

_CONTROLS = {"flat": "black", "random-options": "0.55"}
_DEPTHS = {"1": "#0072B2", "2": "#009E73", "3": "#E69F00", "4": "#CC79A7"}  # Okabe and Ito's


def learning_curves(path: Path, results: Results) -> None:
    """Return and share solved against primitive steps, with a column for each setting."""
    figure = Figure(figsize=(4.4 * len(results) + 1.8, 6), layout="constrained")
    axes = figure.subplots(2, len(results), squeeze=False, sharex="col", sharey="row")
    for column, (setting, methods) in zip(axes.T, results.items(), strict=True):
        for method, curves in methods.items():
            colour = _CONTROLS.get(method) or _DEPTHS.get(method[-1])
            style = "--" if "paper" in method else "-"
            for ax, values in zip(column, (curves.returns, curves.solved), strict=True):
                centre, band = across_seeds(values)
                ax.plot(curves.steps, centre, style, color=colour, label=method)
                if band is not None:
                    ax.fill_between(curves.steps, *band, color=colour, alpha=0.18, linewidth=0)
        column[0].set(title=setting, xscale="log")
        column[1].set(xlabel="primitive steps")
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
