"""The host bridge to Procgen's games (Cobbe et al. 2020), as EnvPool ships them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envs_jax.batch import Step, World


class Game(NamedTuple):
    """Returns in easy mode."""

    low: float  # Cobbe et al.'s minimum and maximum, for normalising
    high: float
    success: float  # Table 10 of Cannon and Şimşek, or else halfway between those

    def normalised(self, returns: Any) -> Any:
        return (returns - self.low) / (self.high - self.low)


GAMES = {
    "bigfish": Game(1, 40, 5),
    "bossfight": Game(0.5, 13, 6.75),
    "caveflyer": Game(3.5, 12, 7.75),
    "chaser": Game(0.5, 13, 6.75),
    "climber": Game(2, 12.6, 7),
    "coinrun": Game(5, 10, 7.5),
    "dodgeball": Game(1.5, 19, 5),
    "fruitbot": Game(-1.5, 32.4, 7.5),
    "heist": Game(3.5, 10, 6.75),
    "jumper": Game(1, 10, 5.5),
    "leaper": Game(3, 10, 7),
    "maze": Game(5, 10, 7.5),
    "miner": Game(1.5, 13, 7.25),
    "ninja": Game(3.5, 10, 7.5),
    "plunder": Game(4.5, 30, 10),
    "starpilot": Game(2.5, 64, 33.25),
}
SUITE = ("bigfish", "climber", "coinrun", "dodgeball", "fruitbot", "leaper", "ninja", "plunder")
# Each has an end, because without one EnvPool ignores the start.
LEVELS = {
    "train": range(100),
    "validation": range(100, 1_000_000),
    "test": range(1_000_000, 2**31 - 1),
}
FRAME, ACTIONS = (64, 64, 3), 15


def world(game: str, levels: str = "train", threads: int = 0) -> World:
    """A game in easy mode, with black backgrounds and one theme.

    Args:
        levels: `train`, `validation` or `test`. No level is in two of them.
        threads: How many step the slots. 0 is one for each of the machine's cores.
    """
    for kind, name, known in (("game", game, GAMES), ("set of levels", levels, LEVELS)):
        if name not in known:
            raise ValueError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
    return partial(Procgen, _envpool(), game, LEVELS[levels], threads)


class Procgen:
    """A `Batch` of one game, whose observations are `uint8` frames. See `world`."""

    num_actions = ACTIONS

    def __init__(
        self, envpool: Any, game: str, levels: range, threads: int, seed: int, slots: int
    ) -> None:
        self.pool = envpool.make_gymnasium(
            f"{game.capitalize()}Easy-v0",
            num_envs=slots,
            num_threads=min(threads, slots),
            # Given one seed, EnvPool counts up from it, and runs would share streams of levels.
            seed=np.random.default_rng(seed).integers(2**31, size=slots),
            start_level=levels.start,
            num_levels=len(levels),
            use_backgrounds=False,
            restrict_themes=True,
            channel_first=False,
        )
        self.level = np.zeros(slots, np.int32)  # that each slot is playing

    def reset(self) -> NDArray[np.uint8]:
        obs, info = self.pool.reset()
        self.level = info["level_seed"]
        return obs

    def step(self, actions: NDArray[np.integer], active: NDArray[np.bool_] | None = None) -> Step:
        slots = None if active is None else np.flatnonzero(active)
        *fields, info = self.pool.step(actions if slots is None else actions[slots], slots)
        fields.append(info["prev_level_complete"])
        if slots is not None:
            fields = [_spread(x, slots, len(actions)) for x in fields]
        obs, reward, terminated, truncated, won = fields
        final_obs = obs.copy() if truncated.any() else obs
        # EnvPool would spend the slot's next step on this, and ignore its action.
        if len(ended := np.flatnonzero(terminated | truncated)):
            obs[ended], info = self.pool.reset(ended.astype(np.int32))
            self.level[ended] = info["level_seed"]
        # EnvPool calls any end on the last step a time-out, a win too.
        return Step(obs, reward, terminated | (truncated & (won > 0)), truncated, final_obs)


def _spread(values: NDArray[Any], slots: NDArray[np.integer], size: int) -> NDArray[Any]:
    spread = np.zeros((size, *values.shape[1:]), values.dtype)
    spread[slots] = values
    return spread


def _envpool() -> Any:
    try:
        import envpool
        from envpool.procgen import ProcgenEnvSpec  # noqa: F401, which fails without Qt
    except ImportError as error:
        if "Qt" in str(error):
            raise ImportError(
                "on Python 3.11, Procgen needs Qt 5: on Debian or Ubuntu, run "
                "`sudo apt-get install libqt5gui5`"
            ) from error
        raise ImportError(
            f"Procgen is an extra ({error}): in a clone of jaxskills, run "
            "`pip install '.[procgen]'`"
        ) from error
    return envpool
