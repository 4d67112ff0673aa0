"""Where a level's options can start, and which chain each then runs.

Both rules score, for one embedded observation, only chains that occur in the level's options, and
only those whose first choice is available, so an option that starts always takes a step. Arrays
are padded with -1 to sizes that like levels share.
"""

import itertools
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from numpy.typing import NDArray

from jaxskills import hardware
from jaxskills.hardware import batch_last, put, take
from jaxskills.options import register

_BLOCK = 256  # fractures scored at once
_CANDIDATES = 32  # chains judged at once
_FAR = np.int32(2**31 - 1)
_dot = partial(jnp.dot, precision="highest")
Ints = NDArray[np.integer]
Floats = NDArray[np.floating]


@register("fracos/nearest")
class Nearest(struct.PyTreeNode):
    """One option of the level can start: the one with the nearest fracture, whose chain it runs.

    Of equally near fractures, the one that occurred most often wins. Observations are rounded to
    whole numbers of `unit`, small enough that float32 holds their distances exactly, so the
    choice does not depend on batching or on the device.
    """

    obs: Any  # [fractures, features] in units
    chain: Any  # [fractures, chain_length]
    option: Any  # [fractures]
    size: Any  # [] the fractures that are not padding
    unit: Any  # []

    @classmethod
    def fit(cls, obs: Floats, chain: Ints, option: Ints) -> Self:
        """From a level's fractures, each with its option or -1."""
        unit = np.float32((np.linalg.norm(obs, axis=1).max(initial=0) or 1) / 512)
        rows = np.column_stack([np.rint(obs / unit), chain, option]).astype(np.int32)
        kept = _by_frequency(rows[option >= 0])
        points, chain, option = np.split(_pad(kept, 2048), [obs.shape[1], -1], axis=1)
        return cls(points.astype(np.float32), chain, option[:, 0], np.int32(len(kept)), unit)

    def chains_of(self, option: int) -> Ints:
        """The chains of an option's fractures, from the most frequent."""
        return self.chain[self.option == option]

    def chains(self, obs: jax.Array, available: jax.Array, options: int, *level: Any) -> jax.Array:
        """The chain that each option would run, or -1 where it cannot start, [options, length].

        Rules stacked on a leading axis take a `level`. Slicing one out would copy its fractures.
        """
        point = jnp.round(obs / take(self.unit, *level))
        distance, row = batch_last(_nearest, (self, level), point, available)
        starts = (distance < _FAR) & (jnp.arange(options) == take(self.option, *level, row))
        return jnp.where(starts[:, None], take(self.chain, *level, row), -1)


def _nearest(
    of: tuple[Nearest, Any], points: jax.Array, available: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The nearest fracture that can start, as distance and row. States are on the last axis."""
    rule, level = of
    within = jnp.arange(_BLOCK, dtype=jnp.int32)[:, None]
    ones = jnp.ones_like(points[:, :1])  # a product sums short rows quicker than `sum` does

    def nearer(block: jax.Array, best: tuple[jax.Array, jax.Array]) -> Any:
        rows, chain = (
            take(x.reshape(*x.shape[:-2], -1, _BLOCK, x.shape[-1]), *level, block)
            for x in (rule.obs, rule.chain)
        )
        first = chain[:, 0]
        # The squared distance less the point's own square, with the row in the low bits: one
        # plain minimum is several times quicker than an argmin.
        if points.shape[1] == 1:  # in one pass over the rows
            distance = _dot(rows * (rows - 2 * points.T), ones)
        else:
            distance = _dot(rows**2, ones) - 2 * _dot(rows, points)
        score = jnp.int32(jnp.clip(distance, -(2**22), 2**22)) * _BLOCK + within
        score = jnp.where((first >= 0)[:, None] & available[first], score, _FAR).min(axis=0)
        closer = (score < _FAR) & (score // _BLOCK < best[0])
        found = score // _BLOCK, jnp.int32(block * _BLOCK + score % _BLOCK)
        return hardware.select(closer, found, best)

    nothing = jnp.full(points.shape[1], _FAR), jnp.zeros(points.shape[1], jnp.int32)
    return lax.fori_loop(0, -(-take(rule.size, *level) // _BLOCK), nearer, nothing)


@register("fracos/strength")
class Strength(struct.PyTreeNode):
    """The paper's rule: an option can start where HDBSCAN puts some chain firmly in its cluster.

    It runs the chain with the strongest membership and, of equals, the most frequent in training.
    """

    obs: Any  # [fractures, features] all that HDBSCAN saw: noise competes for a chain too
    option: Any  # [fractures] -1 for those of no option
    full: Any  # [fractures] the distance within which membership of its cluster is full
    end: Any  # [fractures] the distance at which it ends
    candidate: Any  # [candidates, chain_length] the options' chains, most frequent first
    # For each subset of a chain's places, a chain's group is the first candidate that agrees on it.
    group: Any  # [subsets, fractures]
    candidate_group: Any  # [subsets, candidates]
    penalty: Any  # [subsets] the squared distance of disagreeing on all the other places
    min_strength: Any  # []
    size: Any  # [] the candidates that are not padding

    @classmethod
    def fit(
        cls,
        obs: Floats,
        chain: Ints,
        option: Ints,
        full: Floats,
        end: Floats,
        action_weight: float,
        min_strength: float,
    ) -> Self:
        candidate = _by_frequency(chain[option >= 0])
        subsets = np.array(list(itertools.product((1, 0), repeat=chain.shape[1])))
        groups = np.array([_first_equal(np.vstack([candidate, chain]) * s) for s in subsets]).T
        groups[groups >= len(candidate)] = -1
        candidate_group, group = np.split(groups, [len(candidate)])
        return cls(
            obs=_pad(obs, 2048),
            option=_pad(option, 2048),
            full=_pad(full, 2048),
            end=_pad(end, 2048),
            candidate=_pad(candidate, 512),
            group=_pad(group, 2048).T,
            candidate_group=_pad(candidate_group, 512).T,
            penalty=np.float32(2 * action_weight**2 * (1 - subsets).sum(axis=1)),
            min_strength=np.float32(min_strength),
            size=np.int32(len(candidate)),
        )

    def chains_of(self, option: int) -> Ints:
        """The chains of an option's fractures, from the most frequent."""
        return self.candidate[np.unique(self.group[0][self.option == option])]

    def membership(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each candidate's option, or -1, and its strength, as `hdbscan.approximate_predict` has.

        With `min_samples` 1 the nearest fracture gives the cluster, and the second nearest the
        strength. A fracture that was in the cluster always has strength 1.
        """
        return batch_last(lambda x, obs: x._judge(x._neighbours(obs), slice(None)), self, obs)

    def chains(self, obs: jax.Array, available: jax.Array, options: int, *level: Any) -> jax.Array:
        """As `Nearest.chains`."""
        rule = jax.tree.map(lambda x: take(x, *level), self)
        top, best = batch_last(partial(Strength._search, options=options), rule, obs, available)
        return jnp.where(top[:, None] > 0, rule.candidate[best], -1)

    # From here on, states are on the last axis.

    def _search(self, obs: jax.Array, available: jax.Array, options: int) -> tuple[jax.Array, ...]:
        """Each option's greatest strength that passes, or 0, and the first candidate with it."""

        def stronger(
            neighbours: jax.Array, block: jax.Array, best: tuple[jax.Array, jax.Array]
        ) -> Any:
            which = block * _CANDIDATES + jnp.arange(_CANDIDATES, dtype=jnp.int32)
            option, strength = self._judge(neighbours, which)
            passes = (strength >= self.min_strength) & available[self.candidate[which, 0]]
            mine = option[:, None] == jnp.arange(options)[:, None]
            score = jnp.where(mine, (passes * strength)[:, None], 0)
            top = score.max(axis=0)
            first = jnp.where(score == top, which[:, None, None], _FAR).min(axis=0)
            return hardware.select(top > best[0], (top, first), best)

        def search() -> tuple[jax.Array, jax.Array]:
            blocks = -(-self.size // _CANDIDATES)
            return lax.fori_loop(0, blocks, partial(stronger, self._neighbours(obs)), nothing)

        shape = options, obs.shape[1]
        nothing = jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.int32)
        return lax.cond(self.size > 0, search, lambda: nothing)

    def _neighbours(self, obs: jax.Array) -> jax.Array:
        """Of each subset's groups, the two nearest fractures. See `_all_at_once`."""
        squares = (self.obs**2).sum(axis=1, keepdims=True) + (obs**2).sum(axis=0)
        distance = squares - 2 * _dot(self.obs, obs)
        distance = jnp.where(distance < 2e-6 * squares, 0, distance)  # rounding error
        if not hardware.on_cpu():
            return _all_at_once(len(self.candidate), distance, self.group)
        return hardware.kernel(partial(_row_by_row, len(self.candidate)))(distance, self.group)

    def _judge(self, neighbours: jax.Array, which: Any) -> tuple[jax.Array, jax.Array]:
        """`membership` of the candidates `which`."""
        # The nearest two in a candidate's group, plus the penalty, bound the true nearest two
        # from above, and for the right subset they are exact.
        groups = jnp.arange(len(self.group))[:, None], jnp.asarray(self.candidate_group)[:, which]
        first, row, second = jnp.unstack(neighbours[groups], axis=2)
        first, second = first + self.penalty[:, None, None], second + self.penalty[:, None, None]
        nearest = jnp.where(first == first.min(axis=0), row, jnp.inf).min(axis=0)
        nearest = jnp.int32(jnp.minimum(nearest, len(self.obs) - 1))
        reach = jnp.sqrt(jnp.where(row == nearest, second, first).min(axis=0))
        reach = jnp.where(first.min(axis=0) == 0, 0, reach)
        member = (reach < self.end[nearest]) & (self.candidate[which, :1] >= 0)
        option = jnp.where(member, self.option[nearest], -1)
        return option, jnp.where(option >= 0, jnp.minimum(1, self.full[nearest] / reach), 0)


def _all_at_once(groups: int, distance: jax.Array, group: jax.Array) -> jax.Array:
    """Each group's least distance, the first row that has it, and its second least distance.

    From [rows, states] and [subsets, rows], it gives [subsets, groups, 3, states].
    """

    def of_subset(group: jax.Array) -> jax.Array:
        least = partial(jax.ops.segment_min, segment_ids=group, num_segments=groups)
        rows = lax.broadcasted_iota(jnp.float32, distance.shape, 0)
        first = least(distance)
        row = least(jnp.where(distance == first[group], rows, jnp.inf))
        second = least(jnp.where(rows == row[group], jnp.inf, distance))
        return jnp.stack([first, row, second], axis=1)

    return lax.map(of_subset, group)


def _row_by_row(groups: int, distance: jax.Array, group: jax.Array) -> jax.Array:
    """The same and a spare group, in one pass, which a CPU runs far quicker than scatters."""
    subsets = len(group)

    def visit(turn: jax.Array, found: jax.Array) -> jax.Array:
        row, subset = lax.div(turn, subsets), lax.rem(turn, subsets)
        at = subset, take(group, subset, row)  # no group, -1, is clamped to the spare one
        first, first_row, second = (take(found, *at, i) for i in range(3))
        new = take(distance, row)
        best = hardware.select(
            new < first,
            [new, jnp.float32(row), first],
            [first, first_row, jnp.where(new < second, new, second)],
        )
        # Without the barrier, XLA would copy `found` to read it while it writes.
        return put(found, lax.optimization_barrier(jnp.stack(best)), *at)

    found = jnp.full((subsets, groups + 1, 3, distance.shape[1]), jnp.inf, jnp.float32)
    rows = (group[-1] >= 0).sum()  # all but padding agree on the empty subset
    return lax.fori_loop(0, rows * subsets, visit, found)


def _first_equal(rows: Ints) -> Ints:
    """For each row, the position of the first that equals it."""
    _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return first[group]


def _by_frequency(rows: Ints) -> Ints:
    """The distinct rows, most frequent first and then in order."""
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")]


def _pad(rows: NDArray[Any], at_least: int) -> NDArray[Any]:
    """`rows` in 32 bits, with rows of -1 added up to a power of two."""
    size = max(at_least, 2 ** (len(rows) - 1).bit_length())
    padded = np.full((size, *rows.shape[1:]), -1, "f4" if rows.dtype.kind == "f" else "i4")
    padded[: len(rows)] = rows
    return padded
