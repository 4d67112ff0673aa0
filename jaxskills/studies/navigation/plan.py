"""A config with every value settled and checked, before anything is compiled."""

import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from jaxskills.hyperparameters import PAPER_FRACOS, PAPER_LEARNER, Fracos, QLearning
from jaxskills.studies.config import DEPTHS, NavigationConfig
from jaxskills.studies.navigation.study import Study
from jaxskills.studies.planning import changed, read_tuned, study_module

RECIPES = {"default": (QLearning(), Fracos()), "paper": (PAPER_LEARNER, PAPER_FRACOS)}
MAX_STATES = 10_000_000  # in one batch of tasks
PAPER_DEPTH = 4  # the paper finds that deeper is better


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
    config: NavigationConfig
    seeds: range
    methods: tuple[str, ...]
    sources: dict[str, Source]
    targets: dict[str, Target]
    source_learner: QLearning
    discovery: dict[str, Fracos]  # by family: `fracos` and `fracos-paper`

    @property
    def study(self) -> Study:
        return study_module(self.name)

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


def make_plan(name: str, config: NavigationConfig, tuned: Path | None = None) -> Plan:
    """Settle `config` for the named study. `tuned` replaces the learner settings that ship."""
    study: Study = study_module(name)
    methods = config.chosen_methods()
    learner, fracos = RECIPES[config.recipe]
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
            names = [setting.name, setting.tuned_as]
            depth, learners = read_tuned(name, tuned, partial(_tuned, names, methods))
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
            {method: changed(base, config.learner) for method, base in learners.items()},
        )
    plan = Plan(
        name,
        config,
        range(config.first_seed, config.first_seed + config.seeds),
        methods,
        sources,
        targets,
        changed(learner, config.source_learner),
        {"fracos": changed(fracos, config.fracos), "fracos-paper": PAPER_FRACOS},
    )
    for source_name in sources:
        for family, depth in plan.depths(source_name).items():
            plan.discovery[family].check_depth(depth)
    return plan


def depth_of(method: str) -> int:
    """The depth in a method's name, or 0."""
    match = re.search(r"-(\d+)$", method)
    return int(match[1]) if match else 0


def _tuned(
    settings: list[str], methods: tuple[str, ...], best: Any
) -> tuple[int, dict[str, QLearning]]:
    """The headline depth and each method's learner, for the first of `settings` that is tuned."""
    setting = next((name for name in settings if name in best["settings"]), settings[-1])
    entry = best["settings"][setting]
    learners = {method: QLearning(**entry["methods"][method]["learner"]) for method in methods}
    return DEPTHS[DEPTHS.index(entry["headline_depth"])], learners
