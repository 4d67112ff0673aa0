"""A config with every value settled and checked, before anything is compiled."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

from jaxskills.hyperparameters import PAPER_FRACOS, PAPER_LEARNER, Baselines, Fracos, QLearning
from jaxskills.studies import earlier
from jaxskills.studies.config import DEPTHS, GRAPH_METHODS, MapsConfig, NavigationConfig
from jaxskills.studies.navigation.maps import Maps
from jaxskills.studies.navigation.study import Study
from jaxskills.studies.planning import Tuned, changed, study_module

RECIPES = {"default": (QLearning(), Fracos()), "paper": (PAPER_LEARNER, PAPER_FRACOS)}
MAX_STATES = 10_000_000  # in one batch of tasks
_BYTES_PER_STATE = 3000  # about twice what four levels of the default discovery take
PAPER_DEPTH = 4  # the paper finds that deeper is better


class Source(NamedTuple):
    """Where options come from."""

    tasks: int
    budget: int
    success_return: float | None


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
    study: Study
    seeds: range
    methods: tuple[str, ...]
    untuned: tuple[str, ...]  # those that must be tuned before the run
    sources: dict[str, Source]
    targets: dict[str, Target]
    max_steps: int
    source_learner: QLearning
    discovery: dict[str, Fracos]  # by family: `fracos` and `fracos-paper`
    baselines: Baselines
    earlier: earlier.Earlier

    @property
    def bytes_per_seed(self) -> int:
        """What its largest batch of tables takes, with the learner's arrays."""
        batches = [(name, x.tasks) for name, x in self.sources.items()]
        batches += [(name, x.tasks) for name, x in self.targets.items()]
        states = (self.study.setting(name).states * tasks for name, tasks in batches)
        return _BYTES_PER_STATE * max(states)

    def hierarchy_of(self, method: str, setting: str) -> tuple[str, int] | None:
        """The family and depth of the FraCOs that a method has or imitates, if any."""
        if method == "random-options":
            return "fracos", self.targets[setting].headline_depth
        match = re.fullmatch(r"(fracos|fracos-paper)-(\d)", method)
        return (match[1], int(match[2])) if match else None

    def depths(self, source: str) -> dict[str, int]:
        """How deep each family must be discovered from a source."""
        needs = [
            self.hierarchy_of(method, setting)
            for setting, target in self.targets.items()
            for method in self.methods
            if target.source == source
        ]
        return dict(sorted(filter(None, needs)))


def make_plan(name: str, config: NavigationConfig, *files: Path | None) -> Plan:
    """Settle `config` for the named study. Tuned values in `files` outrank those that ship."""
    study: Study = Maps(config) if isinstance(config, MapsConfig) else study_module(name)
    methods, (learner, fracos) = config.chosen_methods(), RECIPES[config.recipe]
    tuned = Tuned(name, study.TUNED if config.recipe == "default" else None, files)
    settings = [study.setting(x.lower()) for x in config.settings or study.SETTINGS]
    before = earlier.load(name, config, study, dict.fromkeys(x.source for x in settings))
    max_steps = config.max_steps or study.MAX_STEPS
    test_tasks = config.test_tasks or study.TEST_TASKS
    if (before.config.get("max_steps") or max_steps) != max_steps:
        raise ValueError(
            f"{config.source_from} has the time limit {before.config['max_steps']}, and this run "
            f"has {max_steps}"
        )
    sources, targets = {}, {}
    for setting in settings:
        source = study.setting(setting.source)
        then = before.config["sources"][source.name] if before.saved else {}
        sources[source.name] = Source(
            then.get("tasks") or config.source_tasks or study.SOURCE_TASKS,
            then.get("budget") or config.source_budget or source.budget[config.recipe],
            source.success_return if config.success_return is None else config.success_return,
        )
        study.check_counts(setting.name, sources[source.name].tasks, test_tasks)
        states = max(setting.states * test_tasks, source.states * sources[source.name].tasks)
        if states > MAX_STATES:
            raise ValueError(
                f"{setting.name} needs {states:,} states in one batch of tasks; the limit is "
                f"{MAX_STATES:,}, so use fewer tasks and more seeds"
            )
        names = setting.name, setting.tuned_as
        depth = tuned.value(names, "headline_depth") or PAPER_DEPTH
        if depth not in DEPTHS:
            raise ValueError(
                f"the tuned headline depth must be from 1 to {DEPTHS[-1]}, not {depth}"
            )
        learners = {
            x: changed(tuned.learner(names, x, _base(learner, x)), config.learner) for x in methods
        }
        budget = config.budget or setting.budget[config.recipe]
        targets[setting.name] = Target(source.name, test_tasks, budget, depth, learners)
    plan = Plan(
        name,
        config,
        study,
        range(config.first_seed, config.first_seed + config.seeds),
        methods,
        tuned.missing(methods),
        sources,
        targets,
        max_steps,
        changed(learner, before.config.get("source_learner", config.source_learner)),
        {"fracos": changed(fracos, config.fracos), "fracos-paper": PAPER_FRACOS},
        changed(Baselines(), config.baselines),
        before,
    )
    for source_name in sources:
        for family, depth in plan.depths(source_name).items():
            plan.discovery[family].check_depth(depth)
    rounds = [x["rounds"][0] for families in before.saved.values() for x in families.values()]
    if set(methods) & set(GRAPH_METHODS) and any("transitions" not in x for x in rounds):
        raise ValueError(
            f"{config.source_from} did not keep the transitions that graph options need"
        )
    return plan


def _base(learner: QLearning, method: str) -> QLearning:
    """Graph options are Markov, and their papers learn with them from every step."""
    return (
        dataclasses.replace(learner, updates="intra-option") if method in GRAPH_METHODS else learner
    )
