"""From a row per step to checked trajectories. Every reader ends here."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxskills.agents.trajectories import Trajectories
from jaxskills.hyperparameters import MAX_ACTIONS, check_data_size


def from_arrays(
    obs: ArrayLike,
    action: ArrayLike,
    episode: ArrayLike,
    *,
    task: ArrayLike | None = None,
    reward: ArrayLike | None = None,
    success: ArrayLike | None = None,
    num_actions: int | None = None,
    row_name: Callable[[int], str] = "row {}".format,
) -> Trajectories:
    """Trajectories from arrays with a row for each step, in order within each episode.

    Args:
        obs: [steps, ...] the observation in which each action was taken.
        action: [steps] from 0.
        episode: [steps] any labels. Episodes may be interleaved, and tasks may reuse labels.
        task: [steps] any labels. Without them, each episode is its own task.
        success: [steps] an episode succeeded if any of its rows says so.
        num_actions: What the actions must stay below.
        row_name: What errors call a row.
    """
    given = dict(obs=obs, action=action, episode=episode, task=task, reward=reward, success=success)  # noqa: C408
    columns = {name: _column(name, x) for name, x in given.items() if x is not None}
    steps = len(columns["action"])
    for name, column in columns.items():
        if len(column) != steps:
            raise ValueError(
                f"{name} has {len(column):,} rows and action has {steps:,}, so "
                f"{row_name(min(len(column), steps))} is incomplete; give one row for each step"
            )
    if steps == 0 or columns["obs"].size == 0:
        raise ValueError("there are no steps" if steps == 0 else "the observations are empty")
    check_data_size(steps, columns["obs"][0].size)

    def require(name: str, good: NDArray[np.bool_], rule: str) -> None:
        if not good.all():
            at = np.unravel_index(good.argmin(), good.shape)
            raise ValueError(f"{row_name(int(at[0]))}: {name} is {columns[name][at]:g}, but {rule}")

    largest = np.finfo(np.float32).max
    for name, column in columns.items():
        if column.dtype.kind == "f":
            require(name, np.abs(column) <= largest, "it must be a finite number")
    limit = min(num_actions or MAX_ACTIONS, MAX_ACTIONS)
    in_range = np.isin(columns["action"], range(limit))
    require("action", in_range, f"actions run from 0 to {limit - 1}")
    if success is not None:
        require("success", np.isin(columns["success"], (0, 1)), "it must be 0 or 1")

    of_task = _by_appearance(columns.get("task", columns["episode"]))
    of_episode = _by_appearance(of_task * steps + _by_appearance(columns["episode"]))
    order = np.argsort(of_episode, kind="stable")
    episodes = of_episode.max() + 1
    actions = columns["action"][order].astype(np.int32)
    seen = columns["obs"].astype(np.float32, copy=False)[order]

    def total(name: str) -> Any:
        return np.bincount(of_episode, columns[name]) if name in columns else None

    return Trajectories(
        episode=of_episode[order],
        state=np.full(steps, -1, np.int32),
        obs=seen if seen.ndim > 1 else seen[:, None],
        choice=actions,
        length=np.ones(steps, np.int32),
        actions=actions,
        returns=np.full(episodes, np.nan) if reward is None else total("reward"),
        terminated=np.zeros(episodes, bool),
        task=None if task is None else of_task[np.unique(of_episode, return_index=True)[1]],
        success=None if success is None else total("success") > 0,
        num_actions=num_actions,
    ).judged()


def _column(name: str, values: ArrayLike) -> NDArray[Any]:
    try:
        column = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"the rows of {name} are not all of one shape") from error
    if name != "obs" and column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim == 0 or (name != "obs" and column.ndim > 1):
        hint = "; options need discrete actions, not continuous ones" if name == "action" else ""
        raise ValueError(f"{name} has shape {column.shape}, but needs one entry a step{hint}")
    if name not in ("episode", "task") and column.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {column.dtype}")
    return column


def _by_appearance(labels: NDArray[Any]) -> NDArray[np.integer]:
    """Labels as numbers from 0, in the order that they first appear."""
    _, first, group = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[group]
