"""What a study is asked to do. Free of JAX, so that `--help` and errors are quick."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from jaxskills.hyperparameters import (
    DCEO,
    DQN,
    MAX_ACTORS,
    MAX_STEPS,
    OCPPO,
    PPG,
    PPO,
    Baselines,
    DecOptions,
    DeepFracos,
    DeepPPO,
    EzPPO,
    Fracos,
    OptionCritic,
    QLearning,
    check_range,
)
from jaxskills.names import check_name, family_of

DEPTHS = (1, 2, 3, 4)
GRAPH_METHODS = ("eigenoptions", "betweenness")
_UNINFORMED = ("ez-greedy", "random-macros", "repeat")  # by any source task
MAX_SEEDS = MAX_TASKS = 10_000
MAX_EPISODE = 100_000
FIRST_TUNING_SEED = 1_000_000  # and studies stop below it


class Overrides(NamedTuple):
    """A dict field of a config, which holds the settings that differ from the study's own."""

    settings: type
    prefix: str  # of their flags
    title: str


@dataclass(frozen=True)
class Config:
    """An unset field takes the study's own value."""

    DEFAULT_METHODS: ClassVar[tuple[str, ...]]
    METHODS: ClassVar[tuple[str, ...]]
    OWN_METHODS: ClassVar[tuple[str, ...]]  # what the name of a user's discovery becomes
    OVERRIDES: ClassVar[dict[str, Overrides]]

    seeds: Annotated[int, "How many seeds to run"] = 10
    first_seed: Annotated[int, "The first of them"] = 0
    methods: Annotated[tuple[str, ...] | None, "'all', or any of those listed below"] = None
    settings: Annotated[tuple[str, ...] | None, "Such as 21x21, nine-rooms or four-rooms-3"] = None
    recipe: Annotated[Literal["default", "paper"], "The best known, or the paper's"] = "default"
    budget: Annotated[int | None, "Primitive steps for each unseen task"] = None
    source_budget: Annotated[int | None, "Primitive steps for each run on a source task"] = None
    gamma: Annotated[float, "The discount per primitive step"] = 0.99
    source_from: Annotated[Path | None, "An earlier run, whose solved source tasks are reused"] = (
        None
    )
    memory: Annotated[float | None, "GB to stay within (default: most of the machine's)"] = None
    baselines: dict[str, Any] = field(default_factory=dict)
    discovery: dict[str, Callable[..., Any]] = field(default_factory=dict)  # a user's, by name

    def __post_init__(self) -> None:
        for name in ("methods", "settings", "source", "target", "games"):
            if isinstance(value := getattr(self, name, None), str | Path):
                object.__setattr__(self, name, (value,))
        check_range(self, "seeds", 1, MAX_SEEDS)
        check_range(self, "first_seed", 0, FIRST_TUNING_SEED - self.seeds)
        for name in ("budget", "source_budget"):
            check_range(self, name, 1, MAX_STEPS)
        check_range(self, "gamma", 0, 1)
        check_range(self, "memory", 0.1)
        check_name("recipe", self.recipe, ("default", "paper"))
        taken = {"all", *map(family_of, self.METHODS)}
        for name in self.discovery:
            if not re.fullmatch(r"[a-z][a-z0-9_-]{0,40}", name):
                raise ValueError(
                    f"a method's name must be lower-case letters, digits, - and _, not {name!r}"
                )
            if taken & {name, f"random-{name}"} or name.startswith(("fracos", "random-")):
                raise ValueError(f"the name {name!r} is too like one of the study's own methods")
        self.chosen_methods()

    def chosen_methods(self) -> tuple[str, ...]:
        """The methods to run, in the study's order. `flat` stands for each learner's `flat`.

        A user's own methods, and their controls, all run unless some are named.
        """
        own = [pattern.format(name) for name in self.discovery for pattern in self.OWN_METHODS]
        names = {x: {x, family_of(x), "all"} for x in (*self.METHODS, *own)}
        asked = {name.lower() for name in self.methods or self.DEFAULT_METHODS}
        for name in sorted(asked):
            check_name("method", name, dict.fromkeys([*names, *map(family_of, names), "all"]))
        chosen = [method for method in names if names[method] & asked]
        return tuple(chosen if set(chosen) & set(own) else chosen + own)

    def asking_for(self, settings: tuple[str, ...]) -> dict[str, Any]:
        """The fields that make a run have just these settings."""
        return {"settings": settings}

    def discovery_of(self, family: str) -> str:
        """The user's function whose options a method has or imitates, or an empty name."""
        return next((x for x in self.discovery if family in (x, f"random-{x}")), "")


@dataclass(frozen=True)
class NavigationConfig(Config):
    DEFAULT_METHODS = ("flat", *(f"fracos-{depth}" for depth in DEPTHS), "random-options")
    METHODS = (*DEFAULT_METHODS, *(f"fracos-paper-{depth}" for depth in DEPTHS), *_UNINFORMED)
    OWN_METHODS = ("{}", "random-{}")
    OVERRIDES: ClassVar[dict[str, Overrides]] = {
        "learner": Overrides(QLearning, "", "learning unseen tasks, in place of tuned values"),
        "fracos": Overrides(Fracos, "", "discovery, in place of the recipe's values"),
        "source_learner": Overrides(QLearning, "source-", "learning source tasks, likewise"),
        "baselines": Overrides(Baselines, "", "baselines"),
    }

    source_tasks: Annotated[int | None, "The tasks that options are discovered on"] = None
    test_tasks: Annotated[int | None, "The unseen tasks of each setting and seed"] = None
    success_return: Annotated[float | None, "The return of a successful trajectory"] = None
    max_steps: Annotated[int | None, "An episode's time limit"] = None
    learner: dict[str, Any] = field(default_factory=dict)
    source_learner: dict[str, Any] = field(default_factory=dict)
    fracos: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("source_tasks", "test_tasks"):
            check_range(self, name, 1, MAX_TASKS)
        check_range(self, "success_return", -1e9, 1e9)
        check_range(self, "max_steps", 1, MAX_EPISODE)


@dataclass(frozen=True)
class RoomsConfig(NavigationConfig):
    METHODS = (*NavigationConfig.METHODS, *GRAPH_METHODS)


@dataclass(frozen=True)
class MapsConfig(NavigationConfig):
    source: Annotated[tuple[Path, ...] | None, "The maps that options are discovered on"] = None
    target: Annotated[tuple[Path, ...] | None, "The new maps; each is a setting"] = None


@dataclass(frozen=True)
class DecompositionConfig(Config):
    DEFAULT_METHODS = (
        "ppo/flat",
        "ppo/dec-options",
        "ppo/dec-options-whole",
        "ppo/neural-augmented",
        "ppo/random-options",
        "dqn/flat",
        "dqn/dec-options",
    )
    METHODS = (
        *DEFAULT_METHODS,
        "ppo/dec-options-paper",
        *(f"ppo/{name}" for name in ("transfer-ppo", "pnn", "modulating-mask", *_UNINFORMED)),
        *(f"dqn/{name}" for name in ("dec-options-paper", "option-critic", "dceo")),
    )
    OWN_METHODS = ("ppo/{}", "ppo/random-{}", "dqn/{}")
    OVERRIDES: ClassVar[dict[str, Overrides]] = {
        "ppo": Overrides(PPO, "ppo-", "PPO on the target task, in place of tuned values"),
        "dqn": Overrides(DQN, "dqn-", "DQN on the target task, likewise"),
        "dec_options": Overrides(DecOptions, "", "selection, in place of the recipe's values"),
        "source_learner": Overrides(PPO, "source-", "PPO on the source tasks, likewise"),
        "baselines": Overrides(Baselines, "", "baselines"),
        "ez_greedy": Overrides(EzPPO, "ez-", "ez-greedy"),
        "option_critic": Overrides(OptionCritic, "option-critic-", "option-critic"),
        "dceo": Overrides(DCEO, "dceo-", "DCEO"),
    }

    source: Annotated[tuple[Path, ...] | None, "Your own maps, in place of the source tasks"] = None
    target: Annotated[tuple[Path, ...] | None, "And in place of the settings"] = None
    ppo: dict[str, Any] = field(default_factory=dict)
    dqn: dict[str, Any] = field(default_factory=dict)
    source_learner: dict[str, Any] = field(default_factory=dict)
    dec_options: dict[str, Any] = field(default_factory=dict)
    ez_greedy: dict[str, Any] = field(default_factory=dict)
    option_critic: dict[str, Any] = field(default_factory=dict)
    dceo: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ArcadeConfig(Config):
    DEFAULT_METHODS = ("flat", "fracos", "fracos-ssr")
    METHODS = (
        *DEFAULT_METHODS,
        "fracos-paper",
        "random-options",
        "flat-warm",
        "ppg",
        "ppg-warm",
        "oc-ppo",
        "hoc",
    )
    OWN_METHODS = ()
    OVERRIDES: ClassVar[dict[str, Overrides]] = {
        "learner": Overrides(
            DeepPPO, "", "PPO under every method, in place of the recipe's values"
        ),
        "fracos": Overrides(DeepFracos, "", "discovery, likewise"),
        "ppg": Overrides(PPG, "ppg-", "PPG"),
        "oc_ppo": Overrides(OCPPO, "oc-", "OC-PPO"),
        "hoc": Overrides(OCPPO, "hoc-", "hierarchical option-critic"),
    }

    seeds: Annotated[int, "How many seeds to run"] = 1
    gamma: Annotated[float | None, "The discount per primitive step"] = None  # type: ignore[assignment]
    games: Annotated[
        tuple[str, ...] | None, "Such as coinrun, 'suite' for the paper's eight, or 'all'"
    ] = None
    steps: Annotated[int | None, "Primitive steps after the warm-up: the same as --budget"] = None
    warmup_steps: Annotated[int | None, "And in it: the same as --source-budget"] = None
    episodes: Annotated[int, "In each evaluation, on each set of levels"] = 64
    evaluation: Annotated[Literal["greedy", "sampled"], "How the policy chooses there"] = "greedy"
    success_return: Annotated[float | None, "The return of an episode worth clustering"] = None
    learner: dict[str, Any] = field(default_factory=dict)
    fracos: dict[str, Any] = field(default_factory=dict)
    ppg: dict[str, Any] = field(default_factory=dict)
    oc_ppo: dict[str, Any] = field(default_factory=dict)
    hoc: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "steps", 1, MAX_STEPS)
        check_range(self, "warmup_steps", 0, MAX_STEPS)
        check_range(self, "episodes", 1, MAX_ACTORS)
        check_range(self, "success_return", -1e9, 1e9)
        check_name("evaluation", self.evaluation, ("greedy", "sampled"))
        for one, other in (
            ("games", "settings"),
            ("steps", "budget"),
            ("warmup_steps", "source_budget"),
        ):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"give {one} or {other}, not both")
        if self.discovery:
            raise ValueError("the arcade study takes no discovery of your own")

    def asking_for(self, settings: tuple[str, ...]) -> dict[str, Any]:
        return {"settings": settings, "games": None}


class Listing(NamedTuple):
    package: str  # of `jaxskills.studies`, with the modules `plan`, `run` and `tuning`
    config: type[Config]
    tuning_seeds: int  # of the values that ship
    summary: str
    # The last release that changed its results. Checkpoints from before it cannot be gone on from.
    results_since: str = "0.3.0"


STUDIES = {
    "metagrid": Listing("navigation", NavigationConfig, 4, "FraCOs on unseen MetaGrid maps"),
    "rooms": Listing("navigation", RoomsConfig, 4, "FraCOs on unseen goals in three fixed maps"),
    "combogrid": Listing("decomposition", DecompositionConfig, 8, "Dec-Options on ComboGrid"),
    "crossing": Listing(
        "decomposition", DecompositionConfig, 12, "Dec-Options on MiniGrid's rooms"
    ),
    "arcade": Listing("arcade", ArcadeConfig, 1, "Deep FraCOs on Procgen", "0.2.0"),
    "transfer": Listing("navigation", MapsConfig, 4, "FraCOs on your own maps"),
}
