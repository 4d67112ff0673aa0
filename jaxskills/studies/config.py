"""What a FraCOs study is asked to do. Free of JAX, so that `--help` and errors are quick."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from jaxskills.hyperparameters import (
    MAX_STEPS,
    PAPER_FRACOS,
    PAPER_LEARNER,
    Fracos,
    QLearning,
    check_range,
)

STUDIES = {
    "metagrid": "FraCOs on unseen MetaGrid maps",
    "rooms": "FraCOs on unseen goals in three fixed maps",
}
DEPTHS = (1, 2, 3, 4)
DEFAULT_METHODS = ("flat", *(f"fracos-{depth}" for depth in DEPTHS), "random-options")
METHODS = (*DEFAULT_METHODS, *(f"fracos-paper-{depth}" for depth in DEPTHS))
MAX_SEEDS = MAX_TASKS = 10_000
MAX_EPISODE = 100_000
FIRST_TUNING_SEED = 1_000_000  # and studies stop below it
RECIPES = {"default": (QLearning(), Fracos()), "paper": (PAPER_LEARNER, PAPER_FRACOS)}


@dataclass(frozen=True)
class Config:
    """An unset field takes the study's own value."""

    seeds: Annotated[int, "How many seeds to run"] = 10
    first_seed: Annotated[int, "The first of them"] = 0
    methods: Annotated[tuple[str, ...], f"'all', or any of {', '.join(METHODS)}"] = DEFAULT_METHODS
    settings: Annotated[tuple[str, ...] | None, "Such as 21x21 or nine-rooms"] = None
    recipe: Annotated[Literal["default", "paper"], "The best known, or the paper's"] = "default"
    source_tasks: Annotated[int | None, "The tasks that options are discovered on"] = None
    test_tasks: Annotated[int | None, "The unseen tasks of each setting and seed"] = None
    budget: Annotated[int | None, "Primitive steps for each unseen task"] = None
    source_budget: Annotated[int | None, "Primitive steps for each source task and level"] = None
    success_return: Annotated[float | None, "The return of a successful trajectory"] = None
    max_steps: Annotated[int, "An episode's time limit"] = 500
    gamma: Annotated[float, "The discount per primitive step"] = 0.99
    # Each holds the fields that differ from the recipe's, or from the tuned values.
    learner: dict[str, Any] = field(default_factory=dict)
    source_learner: dict[str, Any] = field(default_factory=dict)
    fracos: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_range(self, "seeds", 1, MAX_SEEDS)
        check_range(self, "first_seed", 0, FIRST_TUNING_SEED - self.seeds)
        for name in ("source_tasks", "test_tasks"):
            check_range(self, name, 1, MAX_TASKS)
        for name in ("budget", "source_budget"):
            check_range(self, name, 1, MAX_STEPS)
        check_range(self, "success_return", -1e9, 1e9)
        check_range(self, "max_steps", 1, MAX_EPISODE)
        check_range(self, "gamma", 0, 1)
        if not self.methods:
            raise ValueError("methods must name at least one method")
        for method in self.methods:
            check_name("method", method.lower(), (*METHODS, "all"))
        check_name("recipe", self.recipe, RECIPES)


def depth_of(method: str) -> int:
    """The depth in a method's name, or 0."""
    match = re.search(r"-(\d+)$", method)
    return int(match[1]) if match else 0


def check_name(kind: str, name: str, known: Iterable[str]) -> None:
    """Refuse an unknown name, and give the nearest one or else all."""
    known = list(known)
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
        raise ValueError(f"unknown {kind} {name!r}; {hint}")
