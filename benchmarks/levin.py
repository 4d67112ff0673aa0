"""The Levin loss's dynamic program against plain NumPy. Both sides must count the same."""

from functools import partial

import numpy as np
from measure import TWICE, Comparison

from jaxskills.dec_options import fewest_decisions, levin
from jaxskills.dec_options.selection import _BATCH, _with_each

LONGEST, CHOSEN = 16, 4
# Candidates, episodes and steps. One round of selection scores every candidate on every episode.
ROUNDS = {
    "small": (64, 2, 12),
    "usual": (2048, 4, 48),
    "ten times the candidates": (20_480, 4, 48),
    "ten times the steps": (2048, 4, 480),
}
TRAJECTORIES = {"small": (2, 12), "usual": (10, 100), "large": (100, 1000), "huge": (30, 10_000)}


def in_batches(count: partial, ends: np.ndarray, length: np.ndarray) -> np.ndarray:
    """As selection does. It keeps both sides in the cache."""
    parts = [slice(first, first + _BATCH) for first in range(0, len(ends), _BATCH)]
    return np.concatenate([count(ends[part], length[part]) for part in parts])


def our_round(jumps: np.ndarray, ends: np.ndarray, length: np.ndarray) -> np.ndarray:
    return _with_each(jumps, ends, length, np.full(ends.shape[1], ends.shape[2]))


def numpy_round(jumps: np.ndarray, ends: np.ndarray, length: np.ndarray) -> np.ndarray:
    """A loop over steps, with all candidates and episodes at once, and no work on absent jumps."""
    candidates, episodes, steps = ends.shape
    ends = np.ascontiguousarray(ends.T)
    fewest = np.zeros((steps + 1, episodes, candidates), np.int16)
    back = np.arange(episodes * candidates).reshape(episodes, -1) - (length - 1) * fewest[0].size
    for step in range(steps):
        own = fewest.take(back + step * fewest[0].size, mode="clip")
        best = np.where(ends[step], np.minimum(own, fewest[step]), fewest[step])
        for i, episode in zip(*jumps[step].nonzero(), strict=True):
            np.minimum(best[episode], fewest[step - i, episode], out=best[episode])
        np.add(best, 1, out=fewest[step + 1])
    return fewest[-1].T


def numpy_trajectory(covers: np.ndarray, lengths: np.ndarray) -> int:
    """NumPy finds the jumps. A plain loop then beats any array operation on so few numbers."""
    start, option = covers.T.nonzero()
    ends = (start + lengths[option]).tolist()
    bounds = np.searchsorted(start, np.arange(covers.shape[1] + 1)).tolist()
    fewest = list(range(covers.shape[1] + lengths.max() + 1))
    for step in range(covers.shape[1]):
        after = fewest[step] + 1
        for end in (step + 1, *ends[bounds[step] : bounds[step + 1]]):
            if after < fewest[end]:
                fewest[end] = after
    return fewest[covers.shape[1]]


def main() -> None:
    table, rng = (
        Comparison("Steps of one candidate a second", {"NumPy": TWICE}),
        np.random.default_rng(0),
    )

    def compare(work: str, ours: partial, plain: partial, count: int) -> None:
        np.testing.assert_array_equal(ours(), plain())
        runs = [lambda run=run: np.asarray(run()).size and count for run in (ours, plain)]
        table.measure(work, runs[0], {"NumPy": runs[1]}, repeats=15)

    for name, shape in ROUNDS.items():
        length = rng.integers(2, LONGEST + 1, shape[0])
        ends = levin.streaks(rng.random(shape) < 0.85) >= length[:, None, None]
        jumps = np.zeros((shape[2], LONGEST, shape[1]), bool)
        for i in range(CHOSEN):
            jumps[:, length[i] - 1] |= ends[i].T
        ours = partial(in_batches, partial(our_round, jumps), ends, length)
        plain = partial(in_batches, partial(numpy_round, jumps), ends, length)
        work = "A round, {}: {:,} candidates, {} episodes of {}".format(name, *shape)
        compare(work, ours, plain, ends.size)
    for name, shape in TRAJECTORIES.items():
        given = rng.random(shape) < 0.1, rng.integers(2, LONGEST + 1, shape[0])
        work = "`fewest_decisions`, {}: {} options, {:,} steps".format(name, *shape)
        compare(
            work, partial(fewest_decisions, *given), partial(numpy_trajectory, *given), shape[1]
        )
