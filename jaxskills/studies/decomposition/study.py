"""What a study's module provides."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from envs_jax import GridWorld
from jaxskills.hyperparameters import DQN, PPO
from jaxskills.studies.planning import Grid

# Values that the paper's grids draw on.
RATES = (0.05, 0.01, 0.005, 0.001, 0.0005, 0.0001, 0.00005)
ENTROPIES = (0.0, 0.05, 0.1, 0.15, 0.2)
TAUS = (1.0, 0.7, 0.4, 0.1)


class Paper(NamedTuple):
    """A setting in the paper's tables, and its source tasks in the authors' program."""

    budget: int
    dqn_budget: int  # the last tick of its figure's axis, since the paper states none
    source_budget: int
    source_learner: PPO
    ppo: PPO
    dqn: DQN
    tuned: dict[str, dict[str, float]]  # by method


class Setting(NamedTuple):
    name: str
    source: str  # names its source tasks, which settings may share
    tuned_as: str  # names its tuned values, which settings may share
    budget: int
    source_budget: int
    paper: Paper | None


class Study(Protocol):
    SETTINGS: tuple[str, ...]  # run by default
    GRIDS: dict[str, Grid]  # by learner, what every method is tuned on
    PAPER_GRIDS: dict[str, Grid]  # by method, or else by learner
    POOLED: bool  # its settings are tuned as one
    WORLD: str  # as `from_text` names it

    def world(self) -> GridWorld:
        """One environment for all tasks, so that they share compiled programs."""
        ...

    def setting(self, name: str) -> Setting:
        """The named setting, or a `ValueError`."""
        ...

    def source_tasks(self, source: str) -> list[Any]: ...

    def test_task(self, name: str) -> Any:
        """The paper's target task."""
        ...

    def validation_task(self, name: str, seed: int) -> Any:
        """A task of the same kind that is not the paper's."""
        ...


def paper_ppo(policy_layers: tuple[int, ...], critic_units: int, **settings: Any) -> PPO:
    """PPO as the authors ran it: minibatches of 64, and a critic of three layers."""
    sizes: dict[str, Any] = {"actors": 4, "ticks": 128, "epochs": 8, "anneal": False} | settings
    return PPO(
        **sizes,
        minibatches=sizes["actors"] * sizes["ticks"] // 64,
        policy_layers=policy_layers,
        critic_layers=(critic_units,) * 3,
    )


def paper_dqn(layers: tuple[int, ...]) -> DQN:
    """The paper keeps Stable-Baselines3's defaults, whose buffer outlasts any of its budgets."""
    sizes = {"actors": 1, "ticks": 4, "batch": 32, "warmup": 100, "target_period": 2500}
    return DQN(**sizes, capacity=120_000, output_gain=1.0, layers=layers)


def paper_values(
    ppo: Sequence[tuple[float, ...]], dqn: Sequence[tuple[float, ...]]
) -> dict[str, dict[str, float]]:
    """Name the rows of a setting's two tables. Methods that they lack take Dec-Options' values."""
    families = (
        "flat",
        "neural-augmented",
        "transfer-ppo",
        "pnn",
        "modulating-mask",
        "ez-greedy",
        "dec-options-whole",
        "dec-options",
    )
    columns = {f"ppo/{family}": ("clip", "entropy", "learning_rate") for family in families} | {
        "dqn/flat": ("tau", "learning_rate"),
        "dqn/option-critic": ("options", "learning_rate"),
        "dqn/dec-options": ("tau", "learning_rate"),
        "dqn/dceo": ("options", "probability", "learning_rate"),
    }
    return {
        method: dict(zip(names, row, strict=True))
        for (method, names), row in zip(columns.items(), (*ppo, *dqn), strict=True)
    }
