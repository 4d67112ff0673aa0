"""Choosing options greedily by their Levin loss (section 4.2.1), for all candidates at once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxskills.dec_options import levin
from jaxskills.dec_options.evidence import Candidates, Evidence

PAPER_LIMIT = 20  # options in each of its greedy passes
_BATCH = 1024  # options scored at once

Ints = NDArray[np.integer]


class Pick(NamedTuple):
    candidate: int
    length: int


class _Pool(NamedTuple):
    """Options to choose among. Each is a pattern of matches, run for some length."""

    streaks: Ints  # [patterns, episodes, steps]
    pattern: Ints  # [options]
    length: Ints  # [options]
    episode_lengths: Ints  # [episodes]

    def decisions(self, chosen: list[int]) -> Ints:
        """The fewest for each episode, were each option added to `chosen`, [options, episodes]."""
        episodes, steps = self.streaks.shape[1:]
        jumps = np.zeros((steps, -(-self.length.max() // 8) * 8, episodes), bool)
        for i in chosen:
            jumps[:, self.length[i] - 1] |= self.length[i] <= self.streaks[self.pattern[i]].T
        parts = []
        for first in range(0, len(self.length), _BATCH):
            rows = np.arange(first, first + _BATCH) % len(self.length)
            ends = self.streaks[self.pattern[rows]] >= self.length[rows, None, None]
            parts.append(_with_each(jumps, ends, self.length[rows], self.episode_lengths))
        return np.concatenate(parts)[: len(self.length)]


def select(
    candidates: Candidates, evidence: Evidence, actions: int, max_options: int, max_length: int
) -> tuple[list[Pick], float]:
    """The options that best shorten the *other* tasks' episodes, and the sum of log losses left.

    Adding logarithms lets every episode count: in a sum of the losses themselves, the worst
    episode swamps the rest. The first picks may cost more than they save, since they widen the
    choice the most, so the search runs to `max_options` and keeps the best set on the way.
    """
    matches, lengths = _held_out(candidates, evidence), evidence.lengths
    owners, _ = _group(matches)

    def loss(decisions: Ints, options: int) -> Any:
        return levin.log_loss(lengths, actions + options, decisions).sum(axis=-1)

    losses, chosen = [loss(lengths, 0)], list[int]()
    pool = _useful(levin.streaks(matches[owners]), range(2, max_length + 1), lengths)
    while len(chosen) < min(max_options, len(pool.length)):
        decisions = pool.decisions(chosen)
        chosen.append(int(decisions.sum(axis=1).argmin()))
        losses.append(loss(decisions[chosen[-1]], len(chosen)))
    kept = chosen[: np.argmin(losses)]
    return [Pick(owners[pool.pattern[i]], pool.length[i]) for i in kept], float(min(losses))


def select_as_the_authors(
    candidates: Candidates, evidence: Evidence, actions: int
) -> tuple[list[Pick], float]:
    """The rule of the authors' program, and the logarithm of the summed losses that it leaves.

    Each sub-policy gets one length. Each task then nominates some of its own by the other tasks'
    episodes, and a last pass chooses among the nominees by all episodes.
    """
    lengths = evidence.lengths
    first, pattern = _group(candidates.matches)
    best_length = _best_lengths(levin.streaks(candidates.matches[first]), lengths, actions)[pattern]

    def greedy(matches: NDArray[np.bool_], rows: Ints, nominating: bool) -> tuple[Ints, Ints]:
        rows = rows[_group(matches[rows], best_length[rows])[0]]
        pool = _Pool(levin.streaks(matches[rows]), np.arange(len(rows)), best_length[rows], lengths)
        chosen, left = list[int](), lengths
        while len(chosen) < PAPER_LIMIT:
            decisions = pool.decisions(chosen)
            loss = _exact_losses(decisions, lengths, actions + len(chosen) + 1)
            best = int(loss.argmin())
            rose = loss[best] > _exact_losses(left[None], lengths, actions + len(chosen))[0]
            # The last pass always takes its first pick, and a task keeps the one that ends its own.
            if rose and chosen and not nominating:
                break
            chosen, left = [*chosen, best], decisions[best]
            if rose and nominating:
                break
        return rows[chosen], left

    held_out = _held_out(candidates, evidence)
    tasks = [np.flatnonzero(candidates.source == task) for task in np.unique(candidates.source)]
    nominees = np.concatenate([greedy(held_out, rows, True)[0] for rows in tasks])
    picked, left = greedy(candidates.matches, nominees, False)
    loss = np.logaddexp.reduce(levin.log_loss(lengths, actions + len(picked), left))
    return [Pick(i, best_length[i]) for i in picked], float(loss)


def savings(picks: list[Pick], candidates: Candidates, evidence: Evidence) -> Ints:
    """The decisions that each pick saves on all episodes, given those before it."""
    if not picks:
        return np.zeros(0, int)
    rows, lengths = np.array(picks).T
    pool = _Pool(
        levin.streaks(candidates.matches[rows]), np.arange(len(rows)), lengths, evidence.lengths
    )
    left = [pool.decisions(list(range(i)))[i].sum() for i in range(len(picks))]
    return -np.diff([evidence.lengths.sum(), *left])


def _best_lengths(streaks: Ints, lengths: Ints, actions: int) -> Ints:
    """For each pattern, the length that does best alone, and the longest of equals."""
    tried = np.arange(max(lengths.max() - 1, 2), 1, -1)
    pattern, column = np.nonzero(streaks.max(axis=(1, 2))[:, None] >= tried)
    best = np.full(len(streaks), 2)
    if len(pattern):
        decisions = _Pool(streaks, pattern, tried[column], lengths).decisions([])
        rank = np.full((len(streaks), len(tried)), len(pattern))
        losses = _exact_losses(decisions, lengths, actions + 1)
        rank[pattern, column] = np.unique(losses, return_inverse=True)[1]
        best[pattern] = tried[rank.argmin(axis=1)][pattern]
    return best


def _exact_losses(decisions: Ints, lengths: Ints, choices: int) -> NDArray[np.object_]:
    """Summed losses as Python's integers: in floats, one episode would hide the others' gains."""
    powers = choices ** np.arange(lengths.max() + 1, dtype=object)
    return np.asarray(powers[decisions] @ lengths.astype(object))


def _held_out(candidates: Candidates, evidence: Evidence) -> NDArray[np.bool_]:
    """Matches without those on a candidate's own task, which it could merely memorise."""
    if len(np.unique(evidence.task)) == 1:
        return candidates.matches
    return candidates.matches & (candidates.source[:, None] != evidence.task)[..., None]


def _useful(streaks: Ints, tried: range, lengths: Ints) -> _Pool:
    """Each pattern at each length where it covers something, less those that cover the same."""
    longest, rows = streaks.max(axis=(1, 2)), []
    for length in tried:
        fits = np.flatnonzero(longest >= length)
        rows += [(pattern, length) for pattern in fits[_group(streaks[fits] >= length)[0]]]
    pattern, length_of = np.array(rows, int).reshape(-1, 2).T
    return _Pool(streaks, pattern, length_of, lengths)


def _group(flags: NDArray[np.bool_], label: Ints | None = None) -> tuple[Ints, Ints]:
    """The first of each group of equal rows, in order, and each row's group."""
    rows = np.packbits(flags.reshape(len(flags), flags[:1].size or 1), axis=1)
    if label is not None:
        rows = np.hstack([rows, label.astype(np.int32)[:, None].view(np.uint8)])
    as_items = np.ascontiguousarray(rows).view(f"V{rows.shape[1]}")[:, 0]
    _, first, group = np.unique(as_items, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[group]


@jax.jit
def _with_each(jumps: jax.Array, ends: jax.Array, length: jax.Array, steps: jax.Array) -> jax.Array:
    has_length = jnp.arange(1, jumps.shape[1] + 1)[:, None, None] == length
    ends = ends.T  # options last, where the arithmetic vectorises

    def jumps_at(step: jax.Array) -> jax.Array:
        return jumps[step][..., None] | (has_length & ends[step])

    return levin.decision_table(jumps_at, len(jumps))[steps - 1, jnp.arange(len(steps))].T
