"""The source trajectories as padded arrays, and the sub-policies that are tried against them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxskills.agents.trajectories import Trajectories
from jaxskills.dec_options.network import Network

MAX_STEPS = 50_000  # episodes times the longest's steps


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

    lengths = [np.unique(x.episode, return_counts=True)[1] for x in trajectories]
    all_lengths = np.concatenate(lengths)
    size = len(all_lengths) * all_lengths.max()
    if size > MAX_STEPS:
        raise ValueError(
            f"{len(all_lengths)} episodes of up to {all_lengths.max()} steps make {size:,}; the "
            f"limit is {MAX_STEPS:,}"
        )
    # Rounded up, so that like episodes share compiled programs.
    used = np.arange(-(-all_lengths.max() // 8) * 8) < all_lengths[:, None]
    obs = np.zeros((*used.shape, shapes[0][0][0]), np.float32)
    actions = np.full(used.shape, -1, np.int32)
    obs[used] = np.concatenate([x.obs.reshape(len(x.obs), -1) for x in trajectories])
    actions[used] = np.concatenate([x.choice for x in trajectories])
    return Evidence(obs, actions, np.repeat(np.arange(len(lengths)), [len(x) for x in lengths]))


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
