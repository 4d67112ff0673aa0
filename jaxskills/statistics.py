"""Learning curves, and the statistics that studies report of them."""

import math
from collections.abc import Callable, Sequence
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


def _bootstrap(samples: tuple[Any, ...], statistic: Callable[..., Any]) -> Floats:
    result = stats.bootstrap(
        samples, statistic, n_resamples=1000, batch=100, method="percentile", rng=0
    )
    return np.array(result.confidence_interval)


def interval(statistic: Callable[[NDArray[np.integer]], Any], seeds: int) -> Floats | None:
    """A 95% percentile bootstrap interval over seeds, [2, ...], or None for a single seed.

    `statistic` maps rows of seed indices, [resamples, seeds], to values, [..., resamples].
    """
    if seeds < 2:
        return None
    return _bootstrap(
        (np.arange(seeds),),
        lambda picks, axis: statistic(picks.astype(int)),
    )


def stratified_interval(scores: Floats, statistic: Callable[..., Any] = iqm) -> Floats | None:
    """A 95% interval for a statistic of all scores, [runs, strata], or None for a single run.

    Runs are resampled within each stratum apart, as in Agarwal et al. 2021.
    """
    if len(scores) < 2:
        return None
    return _bootstrap(
        tuple(np.transpose(scores)),
        lambda *strata, axis: statistic(np.concatenate(strata, axis), axis=axis),
    )


def probability_of_beating(scores: Any, others: Any) -> float:
    """The chance that a run scores above one of the `others` in its stratum, with ties as half.

    Both are [runs, strata], and the strata count equally.
    """
    wins = stats.mannwhitneyu(scores, others, axis=0, method="asymptotic").statistic
    return float(np.mean(wins) / (len(scores) * len(others)))


def mean_of_best_80_percent(values: Floats) -> float:
    """The Dec-Options paper's statistic, which drops the lowest fifth of seeds, [seeds]."""
    return float(np.sort(values)[len(values) // 5 :].mean())


def overall(settings: Sequence[tuple[Curves, Curves]]) -> dict[str, Any]:
    """A method against its `flat`, from both's curves in each setting, with settings as strata.

    A seed scores the ratio of `flat`'s IQM of steps to solve, over all seeds, to its own.
    """
    own, flat = (
        np.array([iqm(steps_to_solve(x)[0], axis=1) for x in side]).T
        for side in zip(*settings, strict=True)
    )
    scores = iqm(flat, axis=0) / own
    row = {"speedup": iqm(scores), "speedup_interval": stratified_interval(scores)}
    row["probability_of_beating_flat"] = probability_of_beating(-own, -flat)
    return {name: np.asarray(value).tolist() for name, value in row.items()}


def _decisions_to_solve(curves: Curves, steps: NDArray[np.integer]) -> Any:
    """At least 1: a policy may solve a task before it has learned anything."""
    at_solving = np.searchsorted(curves.steps, steps)[..., None]
    return np.maximum(np.take_along_axis(curves.decisions, at_solving, axis=-1)[..., 0], 1)


def summarise(curves: Curves, flat: Curves | None, cost: float = 0) -> dict[str, Any]:
    """The closing table's row for a method's curves, [seeds, tasks, evaluations].

    `cost` is the primitive steps that a seed spent on source tasks.
    """
    steps, solved = steps_to_solve(curves)
    decisions = _decisions_to_solve(curves, steps)

    def resampled(values: Any, picks: Any) -> Any:
        return iqm(values[picks].reshape(len(picks), -1), axis=1)

    def ratio(name: str, above: Any, below: Any) -> dict[str, Any]:
        spread = interval(
            lambda picks: resampled(above, picks) / resampled(below, picks), len(steps)
        )
        return {name: iqm(above) / iqm(below), f"{name}_interval": spread}

    row = {
        "steps_to_solve": iqm(steps),
        "steps_to_solve_interval": interval(lambda picks: resampled(steps, picks), len(steps)),
        "decisions_to_solve": iqm(decisions),
        "share_solved": solved.mean(),
        "share_solved_at_first_evaluation": curves.solved[..., 0].mean(),
        "final_return": iqm(curves.returns[..., -1].astype(float)),
        "final_return_of_best_80_percent": mean_of_best_80_percent(
            curves.returns[..., -1].mean(axis=1, dtype=float)
        ),
        "final_length": iqm(curves.length[..., -1]),
        # Each evaluation stands for the steps since the one before.
        "area_under_curve": iqm(curves.returns @ np.diff(curves.steps, prepend=0))
        / curves.steps[-1],
    }
    if flat is not None:
        flat_steps, flat_solved = steps_to_solve(flat)
        flat_decisions = _decisions_to_solve(flat, flat_steps)
        row |= ratio("speedup", flat_steps, steps) | ratio(
            "decision_speedup", flat_decisions, decisions
        )
        row["speedup_is_lower_bound"] = flat_solved.mean() < ENOUGH_SOLVED
        row["probability_of_beating_flat"] = probability_of_beating(
            -steps.reshape(-1, 1), -flat_steps.reshape(-1, 1)
        )
        if cost:
            saved = flat_steps.mean() - steps.mean()  # savings add up, so the mean counts here
            row["discovery_steps"] = cost
            row["tasks_to_pay_back"] = math.ceil(cost / saved) if saved > 0 else None
    return {name: np.asarray(value).tolist() for name, value in row.items()}


def across_seeds(values: Any) -> tuple[Floats, Floats | None]:
    """The IQM over seeds of each seed's mean over tasks, [evaluations], and its interval."""
    means = values.mean(axis=1)
    return iqm(means, axis=0), interval(lambda picks: iqm(means[picks], axis=1).T, len(means))
