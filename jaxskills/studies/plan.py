"""A config with every value settled and checked, before anything is compiled."""

import dataclasses
import importlib
import json
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from jaxskills.hyperparameters import PAPER_FRACOS, Fracos, QLearning
from jaxskills.studies.config import DEPTHS, METHODS, RECIPES, STUDIES, Config, check_name, depth_of
from jaxskills.studies.study import Study

FIRST_EVALUATION = 50
MAX_STATES = 10_000_000  # in one batch of tasks
PAPER_DEPTH = 4  # the paper finds that deeper is better

T = TypeVar("T")


class Source(NamedTuple):
    """Where options come from."""

    tasks: int
    budget: int
    success_return: float


class Target(NamedTuple):
    """One setting."""

    source: str
    tasks: int
    budget: int
    headline_depth: int  # the FraCOs depth that did best on validation tasks
    learners: dict[str, QLearning]  # by method


class Plan(NamedTuple):
    name: str
    config: Config
    seeds: range
    methods: tuple[str, ...]
    sources: dict[str, Source]
    targets: dict[str, Target]
    source_learner: QLearning
    discovery: dict[str, Fracos]  # by family: `fracos` and `fracos-paper`

    @property
    def study(self) -> Study:
        return _study(self.name)

    def options_of(self, method: str, setting: str) -> tuple[str, int]:
        """The family and depth of the options that a method has or imitates; 0 for `flat`."""
        if method == "random-options":
            return "fracos", self.targets[setting].headline_depth
        return ("fracos-paper" if "paper" in method else "fracos"), depth_of(method)

    def depths(self, source: str) -> dict[str, int]:
        """How deep each family must be discovered from a source."""
        needs = [
            self.options_of(method, setting)
            for setting, target in self.targets.items()
            for method in self.methods
            if target.source == source and method != "flat"
        ]
        return dict(sorted(needs))


def make_plan(name: str, config: Config, tuned: Path | None = None) -> Plan:
    """Settle `config` for the named study. `tuned` replaces the learner settings that ship."""
    check_name("study", name, STUDIES)
    study = _study(name)
    asked = [method.lower() for method in config.methods]
    methods = tuple(method for method in METHODS if method in asked or "all" in asked)
    learner, fracos = RECIPES[config.recipe]
    best = _read_tuned(name, tuned)
    source_tasks = config.source_tasks or study.SOURCE_TASKS
    test_tasks = config.test_tasks or study.TEST_TASKS
    sources, targets = {}, {}
    for setting in map(study.setting, map(str.lower, config.settings or study.SETTINGS)):
        source = study.setting(setting.source)
        study.check_counts(setting.name, source_tasks, test_tasks)
        states = max(setting.states * test_tasks, source.states * source_tasks)
        if states > MAX_STATES:
            raise ValueError(
                f"{setting.name} needs {states:,} states in one batch of tasks; the limit is "
                f"{MAX_STATES:,}, so use fewer tasks and more seeds"
            )
        depth, learners = PAPER_DEPTH, dict.fromkeys(methods, learner)
        if config.recipe == "default":
            depth, learners = _tuned(best, setting.tuned_as, methods, tuned)
        sources[source.name] = Source(
            source_tasks,
            config.source_budget or source.budget[config.recipe],
            source.success_return if config.success_return is None else config.success_return,
        )
        targets[setting.name] = Target(
            source.name,
            test_tasks,
            config.budget or setting.budget[config.recipe],
            depth,
            {method: _changed(base, config.learner) for method, base in learners.items()},
        )
    plan = Plan(
        name,
        config,
        range(config.first_seed, config.first_seed + config.seeds),
        methods,
        sources,
        targets,
        _changed(learner, config.source_learner),
        {"fracos": _changed(fracos, config.fracos), "fracos-paper": PAPER_FRACOS},
    )
    for source_name in sources:
        for family, depth in plan.depths(source_name).items():
            plan.discovery[family].check_depth(depth)
    return plan


def evaluation_steps(budget: int) -> NDArray[np.int32]:
    """Step counts that end in `budget` and are at most 10% apart."""
    steps = [min(FIRST_EVALUATION, max(budget // 2, 1))]
    while steps[-1] < budget:
        steps.append(min(steps[-1] + max(steps[-1] // 10, 1), budget))
    return np.array(steps, np.int32)


def _study(name: str) -> Study:
    study: Study = importlib.import_module(f"jaxskills.studies.{name}")
    return study


def _changed(settings: T, changes: dict[str, Any]) -> T:
    for name in changes:
        check_name("hyperparameter", name, vars(settings))
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]


def _read_tuned(name: str, path: Path | None) -> Any:
    file = path or resources.files(__package__) / "tuned" / f"{name}.json"
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not JSON: {error}") from error


def _tuned(
    best: Any, setting: str, methods: tuple[str, ...], path: Path | None
) -> tuple[int, dict[str, QLearning]]:
    try:
        entry = best["settings"][setting]
        depth = DEPTHS[DEPTHS.index(entry["headline_depth"])]
        return depth, {
            method: QLearning(**entry["methods"][method]["learner"]) for method in methods
        }
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} has no valid tuned values for {setting}: {error!r}") from error
