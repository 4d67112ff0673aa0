"""What a study's module provides."""

from typing import Literal, NamedTuple, Protocol

from envs_jax import NavigationParams

Role = Literal["source", "validation", "test"]


class Setting(NamedTuple):
    name: str
    source: str  # the setting whose source tasks its options come from
    tuned_as: str  # the setting whose tuned values it uses if it has none
    states: int
    success_return: float | None  # None where ending the task is enough
    budget: dict[str, int]  # by recipe, enough for `flat` to solve nine tasks in ten


class Study(Protocol):
    SETTINGS: tuple[str, ...]  # run by default
    SOURCE_TASKS: int
    TEST_TASKS: int
    MAX_STEPS: int  # of an episode
    TUNED: str  # the study whose tuned values it starts from

    def setting(self, name: str) -> Setting:
        """The named setting, or a `ValueError`."""
        ...

    def check_counts(self, name: str, source_tasks: int, test_tasks: int) -> None:
        """Refuse more tasks than the setting has."""
        ...

    def tasks(self, name: str, role: Role, seed: int, count: int) -> NavigationParams:
        """A batch of tasks. A seed's roles never share one, nor does validation with any seed."""
        ...
