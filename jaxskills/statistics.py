"""Learning curves, and the statistics that studies report of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

IN_A_ROW = 3
ENOUGH_SOLVED = 0.9
Floats = NDArray[np.floating]


class Curves(NamedTuple):
    """One method's evaluations in one setting. Leading axes are [tasks] or [seeds, tasks]."""

    steps: Any  # [evaluations] primitive steps
    decisions: Any  # [..., evaluations]
    returns: Any  # [..., evaluations]
    length: Any  # [..., evaluations]
    solved: Any  # [..., evaluations]


def stack_seeds(
    seeds: Sequence[Mapping[tuple[str, str], Curves]],
    settings: Iterable[str],
    methods: Iterable[str],
) -> dict[str, dict[str, Curves]]:
    """From each seed's curves by (setting, method), all seeds' by setting and then method."""

    def stack(setting: str, method: str) -> Curves:
        steps, *fields = zip(*(seed[setting, method] for seed in seeds), strict=True)
        return Curves(steps[0], *map(np.stack, fields))

    return {setting: {method: stack(setting, method) for method in methods} for setting in settings}


def iqm(values: Any, axis: int | None = None) -> Any:
    """The interquartile mean."""
    return stats.trim_mean(values, 0.25, axis=axis)


def steps_to_solve(curves: Curves) -> tuple[NDArray[np.integer], NDArray[np.bool_]]:
    """For each run, the steps at the first of three solved evaluations in a row, or else the
    budget, and whether there were three."""
    padded = np.pad(curves.solved, [(0, 0)] * (curves.solved.ndim - 1) + [(0, IN_A_ROW - 1)])
    streak = np.lib.stride_tricks.sliding_window_view(padded, IN_A_ROW, axis=-1).all(axis=-1)
    solved = np.asarray(streak.any(axis=-1))
    return np.where(solved, curves.steps[streak.argmax(axis=-1)], curves.steps[-1]), solved


def interval(statistic: Callable[[NDArray[np.integer]], Any], seeds: int) -> Floats | None:
    """A 95% percentile bootstrap interval over seeds, [2, ...], or None for a single seed.

    `statistic` maps rows of seed indices, [resamples, seeds], to values, [..., resamples].
    """
    if seeds < 2:
        return None
    result = stats.bootstrap(
        (np.arange(seeds),),
        lambda picks, axis: statistic(picks.astype(int)),
        n_resamples=1000,
        batch=100,
        method="percentile",
        rng=0,
    )
    return np.array(result.confidence_interval)


def summarise(curves: Curves, flat: Curves | None) -> dict[str, Any]:
    """The closing table's row for a method's curves, [seeds, tasks, evaluations]."""
    steps, solved = steps_to_solve(curves)
    at_solving = np.searchsorted(curves.steps, steps)[..., None]

    def resampled(values: Any, picks: Any) -> Any:
        return iqm(values[picks].reshape(len(picks), -1), axis=1)

    row = {
        "steps_to_solve": iqm(steps),
        "steps_to_solve_interval": interval(lambda picks: resampled(steps, picks), len(steps)),
        "decisions_to_solve": iqm(np.take_along_axis(curves.decisions, at_solving, axis=-1)),
        "share_solved": solved.mean(),
        "share_solved_at_first_evaluation": curves.solved[..., 0].mean(),
        "final_return": iqm(curves.returns[..., -1].astype(float)),
        "final_length": iqm(curves.length[..., -1]),
        # Each evaluation stands for the steps since the one before.
        "area_under_curve": iqm(curves.returns @ np.diff(curves.steps, prepend=0))
        / curves.steps[-1],
    }
    if flat is not None:
        flat_steps, flat_solved = steps_to_solve(flat)
        row |= {
            "speedup": iqm(flat_steps) / iqm(steps),
            "speedup_interval": interval(
                lambda picks: resampled(flat_steps, picks) / resampled(steps, picks), len(steps)
            ),
            "speedup_is_lower_bound": flat_solved.mean() < ENOUGH_SOLVED,
        }
    return {name: np.asarray(value).tolist() for name, value in row.items()}


def across_seeds(values: Any) -> tuple[Floats, Floats | None]:
    """The IQM over seeds of each seed's mean over tasks, [evaluations], and its interval."""
    means = values.mean(axis=1)
    return iqm(means, axis=0), interval(lambda picks: iqm(means[picks], axis=1).T, len(means))
