"""The source trajectories as padded arrays, and the sub-policies that are tried against them."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxskills.agents.trajectories import Trajectories
from jaxskills.dec_options.network import Network

# Selection's time grows with the steps and its gain soon stops, so it sees a sample of pieces.
MAX_STEPS, PIECE = 2048, 128


class Evidence(NamedTuple):
    obs: NDArray[np.float32]  # [episodes, steps, inputs]
    actions: NDArray[np.int32]  # [episodes, steps] -1 after an episode's end
    task: NDArray[np.integer]  # [episodes] the policy that each came from

    @property
    def lengths(self) -> NDArray[np.integer]:
        return (self.actions >= 0).sum(axis=1)


class Candidates(NamedTuple):
    source: NDArray[np.integer]  # [candidates] the policy that each is cut from
    masks: NDArray[np.int8]  # [candidates, units]
    matches: NDArray[np.bool_]  # [candidates, episodes, steps] where it acts as the episode did


def gather(policies: Sequence[Network], trajectories: Sequence[Trajectories]) -> Evidence:
    """Check that each policy fits its task's episodes, and put them all in one array."""
    if not policies or len(policies) != len(trajectories):
        raise ValueError(
            f"each policy needs its task's trajectories, but there are {len(policies)} policies "
            f"and {len(trajectories)} sets of them"
        )
    shapes = [[np.shape(weight) for weight in policy.weights] for policy in policies]
    for number, (shape, episodes) in enumerate(zip(shapes, trajectories, strict=True)):
        if shape != shapes[0]:
            raise ValueError(f"policy {number} has layers {shape}, but policy 0 has {shapes[0]}")
        _check_task(number, episodes, inputs=shape[0][0], actions=shape[-1][1])

    pieces = [_pieces(number, x, len(policies)) for number, x in enumerate(trajectories)]
    lengths = np.array([len(rows) for of_task in pieces for rows in of_task])
    # Rounded up, so that like episodes share compiled programs.
    used = np.arange(-(-lengths.max() // 8) * 8) < lengths[:, None]
    obs = np.zeros((*used.shape, shapes[0][0][0]), np.float32)
    actions = np.full(used.shape, -1, np.int32)
    taken = list(zip(trajectories, map(np.concatenate, pieces), strict=True))
    obs[used] = np.concatenate([x.obs[rows].reshape(len(rows), -1) for x, rows in taken])
    actions[used] = np.concatenate([x.choice[rows] for x, rows in taken])
    return Evidence(obs, actions, np.repeat(np.arange(len(pieces)), [len(x) for x in pieces]))


def spread(count: int, most: int) -> NDArray[np.integer]:
    """Up to `most` of `count` positions, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _pieces(number: int, episodes: Trajectories, tasks: int) -> list[NDArray[np.integer]]:
    """The rows of a task's successful episodes, in pieces that fill its share of `MAX_STEPS`."""
    whole = np.split(
        np.arange(len(episodes.episode)), np.flatnonzero(np.diff(episodes.episode)) + 1
    )
    if episodes.success is not None:
        whole = list(compress(whole, episodes.success))
    if not whole:
        raise ValueError(f"task {number} has no successful trajectory")
    pieces = [rows[i : i + PIECE] for rows in whole for i in range(0, len(rows), PIECE)]
    most = max(MAX_STEPS // (tasks * max(map(len, pieces))), 1)
    return [pieces[i] for i in spread(len(pieces), most)]


def _check_task(number: int, episodes: Trajectories, inputs: int, actions: int) -> None:
    if len(episodes.choice) == 0:
        raise ValueError(f"task {number} has no trajectory")
    if episodes.obs[0].size != inputs:
        raise ValueError(
            f"policy {number} takes {inputs} inputs, but its task's observations have shape "
            f"{episodes.obs.shape[1:]}"
        )
    if not np.isfinite(episodes.obs).all():
        raise ValueError(f"task {number}'s observations hold NaN or infinity")
    if not np.isin(episodes.choice, range(actions)).all() or (episodes.length != 1).any():
        raise ValueError(
            f"task {number}'s trajectories must be of the {actions} primitive actions that policy "
            f"{number} scores"
        )
