"""The search for each state's fracture against plain NumPy, and the tables that rest on it.

Both sides take one level's fractures and a batch of observations, and must give the same chains.
"""

from functools import cache, partial
from typing import Any

import jax
import numpy as np
from measure import TWICE, Comparison, best_rates, heading, row, short

import envs_jax
from jaxskills import fracos, hardware
from jaxskills.fracos.initiation import Nearest, Strength
from jaxskills.options import Primitives, tabulate_tasks
from jaxskills.studies import metagrid

ENV, _ = envs_jax.make("MetaGrid")
FEATURES, ACTIONS, OPTIONS = 51, 4, 20
CHOICES = ACTIONS + OPTIONS
ACTION_WEIGHT, MIN_STRENGTH = 0.3, 0.99
SIZES = {
    "small": (64, 100),
    "usual": (2048, 1000),
    "ten times": (2048, 10_000),
}  # states, fractures
_ROWS = 128  # states at once, on both sides: their distances then stay in the cache


@cache
def hierarchy(depth: int) -> Any:
    sources = metagrid.tasks("14x14", "source", 0, 100)
    return fracos.discover(jax.random.key(0), ENV, sources, depth=depth)


def numpy_nearest(rule: Nearest, obs: np.ndarray, available: np.ndarray) -> np.ndarray:
    """One product gives the distance, and a penalty where the chain's first choice is barred."""
    rows, chain, option = (x[: rule.size] for x in (rule.obs, rule.chain, rule.option))
    firsts = np.arange(CHOICES)[:, None] == chain[:, 0]
    weights = np.vstack([-2 * rows.T, (rows**2).sum(axis=1), firsts], dtype=np.float32)
    parts = np.rint(obs / rule.unit), np.ones((len(obs), 1)), ~available * np.float32(1e9)
    points = np.hstack(parts, dtype=np.float32)
    batches = np.split(points, range(_ROWS, len(obs), _ROWS))
    nearest = np.concatenate([(batch @ weights).argmin(axis=1) for batch in batches])
    chains = np.full((len(obs), OPTIONS, 2), -1, np.int32)
    chains[np.arange(len(obs)), option[nearest]] = chain[nearest]
    return chains


def numpy_strength(rule: Strength, obs: np.ndarray, available: np.ndarray) -> np.ndarray:
    """The paper's enumeration of every chain at every state, but only of chains that occur."""
    real = rule.full > 0
    points, option, full, end = (x[real] for x in (rule.obs, rule.option, rule.full, rule.end))
    candidate = rule.candidate[: rule.size]
    # Fractures with the same chain are equally far from a candidate, so their nearest two will do.
    group = rule.group[0][real]
    order = np.argsort(group, kind="stable")
    starts = np.searchsorted(group[order], np.arange(len(candidate)))
    penalty = np.float32(2 * ACTION_WEIGHT**2 * (candidate[:, None] != candidate).sum(axis=-1))
    penalty, points, group = np.tile(penalty, 2), points[order], group[order]
    squares, ids = (points**2).sum(axis=1), np.arange(len(points))
    chains = np.full((len(obs), OPTIONS, 2), -1, np.int32)
    for first in range(0, len(obs), _ROWS):
        part = slice(first, first + _ROWS)
        distance = squares + (obs[part] ** 2).sum(axis=1)[:, None] - 2 * obs[part] @ points.T
        least = np.minimum.reduceat(distance, starts, axis=1)
        rows = np.minimum.reduceat(np.where(distance == least[:, group], ids, ids[-1]), starts, 1)
        np.put_along_axis(distance, rows, np.inf, axis=1)
        two = np.hstack([least, np.minimum.reduceat(distance, starts, axis=1)])[:, None] + penalty
        column = two.argmin(axis=-1)
        nearest = order[np.take_along_axis(rows, column, axis=1)]
        np.put_along_axis(two, column[..., None], np.inf, axis=-1)
        reach = np.sqrt(two.min(axis=-1))
        strength = np.minimum(1, full[nearest] / reach) * (reach < end[nearest])
        strength *= (strength >= MIN_STRENGTH) & available[part][:, candidate[:, 0]]
        score = (option[nearest][:, None] == np.arange(OPTIONS)[:, None]) * strength[:, None]
        chains[part] = np.where(score.any(-1)[..., None], candidate[score.argmax(-1)], -1)
    return chains


@jax.jit
def ours(rule: Nearest | Strength, obs: jax.Array, available: jax.Array) -> jax.Array:
    at_once = _ROWS if hardware.on_cpu() else len(obs)
    return jax.lax.map(lambda x: rule.chains(*x, OPTIONS), (obs, available), batch_size=at_once)


def search() -> None:
    table = Comparison("States searched a second", {"NumPy": TWICE})
    rng = np.random.default_rng(0)
    for size, (states, count) in SIZES.items():
        # Clusters of fractures, each with a few chains, as on a hierarchy's second level.
        centres, option = rng.normal(0, 0.1, (OPTIONS, FEATURES)), rng.integers(OPTIONS, size=count)
        points, obs = (
            np.float32(centres[x] + rng.normal(0, 0.05, (len(x), FEATURES)))
            for x in (option, rng.integers(OPTIONS, size=states))
        )
        chain = (option[:, None] + rng.integers(3, size=(count, 2))) % CHOICES
        available = (rng.random((states, CHOICES)) < 0.3) | (np.arange(CHOICES) < ACTIONS)
        extents = np.full(count, 0.6), np.full(count, 1.0), ACTION_WEIGHT, MIN_STRENGTH
        for name, rule, plain in (
            ("nearest", Nearest.fit(points, chain, option), numpy_nearest),
            ("strength", Strength.fit(points, chain, option, *extents), numpy_strength),
        ):
            compiled = partial(ours, *jax.device_put((rule, obs, available)))
            plain = partial(plain, rule, obs, available)
            same = (compiled() == plain()).all(axis=(1, 2)).mean()
            # Only `nearest` is exact: a strength on the threshold may round either way.
            assert same >= (1 if name == "nearest" else 0.99), f"{name} agrees on {same:.1%}"
            table.measure(
                f"`{name}`, {size}: {states:,} states, {count:,} fractures",
                lambda run=compiled: len(run().block_until_ready()),
                {"NumPy": lambda run=plain: len(run())},
                repeats=4,
            )


def tables() -> None:
    heading("States tabulated a second", ["Tasks", "No options", "Depth 3"])
    for size, count in ("14x14", 100), ("21x21", 50):
        tasks = metagrid.tasks(size, "test", 0, count)

        def build(options: Any, tasks: Any = tasks) -> int:
            built = jax.block_until_ready(tabulate_tasks(ENV, tasks, options, round_to=8))
            return built.available[..., 0].size

        sets = Primitives(ACTIONS), hierarchy(3)
        rates = best_rates(*(partial(build, x) for x in sets), repeats=3)
        row(f"{count} of {size}", *map(short, rates))


def main() -> None:
    search()
    tables()
