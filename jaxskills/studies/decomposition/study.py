"""What a study's module provides."""

from typing import Any, NamedTuple, Protocol

from envs_jax import GridWorld
from jaxskills.hyperparameters import DQN, PPO
from jaxskills.studies.planning import Grid


class Paper(NamedTuple):
    """A setting in the paper's tables, and its source tasks in the authors' program."""

    budget: int
    source_budget: int
    source_learner: PPO
    ppo: PPO
    dqn: DQN
    # By method: (clip, entropy, learning rate) for PPO, and (tau, learning rate) for DQN.
    tuned: dict[str, tuple[float, ...]]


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
    sizes = {"actors": 4, "ticks": 128, "epochs": 8, "anneal": False} | settings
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


def paper_values(*rows: tuple[float, ...]) -> dict[str, tuple[float, ...]]:
    """Name the rows of a setting's two tables. Methods that it lacks take Dec-Options' values."""
    names = "ppo/flat", "ppo/neural-augmented", "ppo/dec-options-whole", "ppo", "dqn/flat", "dqn"
    return dict(zip(names, rows, strict=True))
