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
from jax.custom_batching import custom_vmap
from numpy.typing import NDArray

from jaxskills.options import register

_BLOCK = 256  # fractures scored at once
_FAR = np.int32(2**31 - 1)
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

    def chains(self, obs: jax.Array, available: jax.Array, options: int) -> jax.Array:
        """The chain that each option would run, or -1 where it cannot start, [options, length]."""
        point = jnp.round(obs / self.unit)

        def nearer(block: jax.Array, best: tuple[jax.Array, jax.Array]) -> Any:
            rows, first = (
                lax.dynamic_slice_in_dim(x, block * _BLOCK, _BLOCK)
                for x in (self.obs, self.chain[:, 0])
            )
            # The squared distance less `point`'s own square, with the row in the low bits: one
            # plain minimum is several times quicker than an argmin.
            distance = (rows**2).sum(axis=1) - 2 * jnp.dot(rows, point, precision="highest")
            score = jnp.int32(jnp.clip(distance, -(2**22), 2**22)) * _BLOCK + jnp.arange(_BLOCK)
            score = jnp.where((first >= 0) & available[first], jnp.int32(score), _FAR).min()
            closer = (score < _FAR) & (score // _BLOCK < best[0])
            found = score // _BLOCK, jnp.int32(block * _BLOCK + score % _BLOCK)
            return tuple(jnp.where(closer, new, old) for new, old in zip(found, best, strict=True))

        distance, row = lax.fori_loop(0, -(-self.size // _BLOCK), nearer, (_FAR, jnp.int32(0)))
        starts = (distance < _FAR) & (jnp.arange(options) == self.option[row])
        return jnp.where(starts[:, None], self.chain[row], -1)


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
        squares = (self.obs**2).sum(axis=1) + (obs**2).sum()
        distance = squares - 2 * jnp.dot(self.obs, obs, precision="highest")
        distance = jnp.where(distance < 2e-6 * squares, 0, distance)  # rounding error
        # The nearest two in a candidate's group, plus the penalty, bound the true nearest two
        # from above, and for the right subset they are exact.
        first, row, second = lax.map(
            lambda groups: _nearest_two_of_states(distance, *groups),
            (self.group, self.candidate_group),
        )
        first, second = first + self.penalty[:, None], second + self.penalty[:, None]
        nearest = jnp.where(first == first.min(axis=0), row, len(distance) - 1).min(axis=0)
        reach = jnp.sqrt(jnp.where(row == nearest, second, first).min(axis=0))
        reach = jnp.where(first.min(axis=0) == 0, 0, reach)
        member = (reach < self.end[nearest]) & (self.candidate[:, 0] >= 0)
        option = jnp.where(member, self.option[nearest], -1)
        return option, jnp.where(option >= 0, jnp.minimum(1, self.full[nearest] / reach), 0)

    def chains(self, obs: jax.Array, available: jax.Array, options: int) -> jax.Array:
        """The chain that each option would run, or -1 where it cannot start, [options, length]."""

        def search() -> jax.Array:
            option, strength = self.membership(obs)
            passes = (strength >= self.min_strength) & available[self.candidate[:, 0]]
            mine = option == jnp.arange(options)[:, None]
            score = jnp.where(passes & mine, strength, 0)
            top = score.max(axis=1, keepdims=True)
            best = jnp.where(score == top, jnp.arange(len(option)), len(option)).min(axis=1)
            return jnp.where(top > 0, self.candidate[best], -1)

        nothing = jnp.full((options, self.candidate.shape[1]), -1, jnp.int32)
        return lax.cond(self.size > 0, search, lambda: nothing)


def _nearest_two(distance: jax.Array, group: jax.Array, wanted: jax.Array) -> tuple[jax.Array, ...]:
    """For each wanted group, its least distance, the row that has it, and its second least.

    `distance` is [rows, ...], and the results are [wanted, ...].
    """
    least = partial(jax.ops.segment_min, segment_ids=group, num_segments=len(wanted))
    rows = lax.broadcasted_iota(jnp.int32, distance.shape, 0)
    first = least(distance)
    row = least(jnp.where(distance == first[group], rows, len(rows)))
    second = least(jnp.where(rows == row[group], jnp.inf, distance))
    return first[wanted], row[wanted], second[wanted]


_nearest_two_of_states = custom_vmap(_nearest_two)


@_nearest_two_of_states.def_vmap
def _with_states_last(size: int, batched: list[bool], *args: jax.Array) -> tuple[Any, Any]:
    """`vmap` would put states first, and then each scatter strides through memory."""
    if any(batched[1:]):
        results = jax.vmap(_nearest_two, [0 if b else None for b in batched])(*args)
    else:
        last = _nearest_two_of_states(jnp.moveaxis(args[0], 0, -1), *args[1:])
        results = tuple(jnp.moveaxis(x, -1, 0) for x in last)
    return results, (True, True, True)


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
