"""FraCOs' second experiment: options from 14x14 MetaGrid tasks, tried on unseen layouts."""

import jax
import numpy as np
from numpy.typing import NDArray

from envs_jax import NavigationParams, metagrid
from jaxskills.studies.navigation.study import Role, Setting
from jaxskills.studies.planning import square_side

SETTINGS = ("14x14", "21x21")
SOURCE_TASKS = 100
TEST_TASKS = 50
MAX_STEPS = 500
TUNED = "metagrid"
SOURCE_SIZE = 14
_ROLES: tuple[Role, ...] = ("source", "validation", "test")
_BATCH = 256
_MAX_FRUITLESS_BATCHES = 8


def setting(name: str) -> Setting:
    size = square_side(name)
    metagrid.check_size(size)
    # Steps to solve grow with about the fourth power of the side.
    budget = max(int(round(12_000 * (size / SOURCE_SIZE) ** 4, -3)), 3000)
    return Setting(
        name,
        source="14x14",
        tuned_as="14x14" if size <= SOURCE_SIZE else "21x21",
        states=size**2,
        success_return=0.95,
        budget={"default": min(budget, 10**9), "paper": min(8 * budget, 10**9)},
    )


def check_counts(name: str, source_tasks: int, test_tasks: int) -> None:
    """Tasks of one role may share a layout, so there is no end of them."""


def tasks(name: str, role: Role, seed: int, count: int) -> NavigationParams:
    size = square_side(name)
    batches: list[NavigationParams] = []
    found = 0
    while found < count:
        batch = jax.device_get(_draw(seed, _ROLES.index(role), len(batches), size))
        rows = np.flatnonzero(roles(batch.walls, seed) == role)[: count - found]
        batches.append(jax.tree.map(lambda x, rows=rows: x[rows], batch))
        found += len(rows)
        if found == 0 and len(batches) == _MAX_FRUITLESS_BATCHES:
            raise ValueError(f"{name} has too few layouts to keep any for {role} tasks")
    joined: NavigationParams = jax.tree.map(lambda *x: np.concatenate(x), *batches)
    return joined


def roles(walls: NDArray[np.bool_], seed: int) -> NDArray[np.str_]:
    """What each layout is for. Only 399 occur at 14x14, so fresh draws would not keep roles apart.

    The same fifth is for validation under every seed. At the source size, each seed then gives its
    own third of the rest to testing.
    """
    is_source = (walls.shape[-1] - 2 == SOURCE_SIZE) & (_hash(walls, seed + 1) > 1 / 3)
    return np.where(_hash(walls, 0) < 1 / 5, "validation", np.where(is_source, "source", "test"))


def _hash(walls: NDArray[np.bool_], salt: int) -> NDArray[np.float64]:
    """A number in [0, 1] for each layout, uniform and pairwise independent over salts."""
    data = np.packbits(walls.reshape(len(walls), -1), axis=1).astype(np.uint64)
    weights = np.random.RandomState(salt).randint(2**64, size=data.shape[1], dtype=np.uint64)
    return np.asarray(data @ weights / 2.0**64)


@jax.jit(static_argnames="size")
def _draw(seed: int, role: int, batch: int, size: int) -> NavigationParams:
    key = jax.random.fold_in(jax.random.key(seed), (batch * len(_ROLES) + role) * 256 + size)
    return jax.vmap(lambda key: metagrid.generate(key, size))(jax.random.split(key, _BATCH))
