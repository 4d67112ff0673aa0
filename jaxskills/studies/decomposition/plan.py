"""A config with every value settled and checked, before anything is compiled."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from jaxskills.agents.training import check_budget
from jaxskills.dec_options.sources import PATIENCE, SOURCE_LEARNER
from jaxskills.hyperparameters import DQN, PAPER_DEC_OPTIONS, PPO, DecOptions
from jaxskills.studies.config import DecompositionConfig, family_of, learner_of
from jaxskills.studies.decomposition.study import Paper, Study
from jaxskills.studies.planning import changed, read_tuned, study_module

LEARNERS: dict[str, PPO | DQN] = {"ppo": PPO(epochs=10), "dqn": DQN()}
_PAPER_FIELDS = {"ppo": ("clip", "entropy", "learning_rate"), "dqn": ("tau", "learning_rate")}


class Source(NamedTuple):
    """How source policies are trained."""

    learner: PPO
    budget: int  # for each attempt at each task
    patience: int
    gamma: float


class Target(NamedTuple):
    """One setting."""

    source: str
    budget: int
    learners: dict[str, PPO | DQN]  # by method


class Plan(NamedTuple):
    name: str
    config: DecompositionConfig
    seeds: range
    methods: tuple[str, ...]
    sources: dict[str, Source]
    targets: dict[str, Target]
    selection: DecOptions

    @property
    def study(self) -> Study:
        return study_module(self.name)

    @property
    def families(self) -> list[str]:
        """The kinds of option set that the methods need: their names without the learner."""
        return list(dict.fromkeys(family_of(method) for method in self.methods))


def make_plan(name: str, config: DecompositionConfig, tuned: Path | None = None) -> Plan:
    """Settle `config` for the named study. `tuned` replaces the learner settings that ship."""
    study: Study = study_module(name)
    methods, is_paper = config.chosen_methods(), config.recipe == "paper"
    selection = changed(PAPER_DEC_OPTIONS if is_paper else DecOptions(), config.dec_options)
    sources, targets = {}, {}
    for setting in map(study.setting, map(str.lower, config.settings or study.SETTINGS)):
        if not is_paper:
            source = Source(SOURCE_LEARNER, setting.source_budget, PATIENCE, config.gamma)
            pick = partial(_tuned, setting.tuned_as, methods)
            budget, learners = setting.budget, read_tuned(name, tuned, pick)
        elif paper := setting.paper:
            source = Source(paper.source_learner, paper.source_budget, patience=0, gamma=1.0)
            budget, learners = paper.budget, {x: _from_paper(paper, x) for x in methods}
        else:
            raise ValueError(f"the paper has no setting {setting.name}")
        source = sources[setting.source] = source._replace(
            learner=changed(source.learner, config.source_learner),
            budget=config.source_budget or source.budget,
        )
        learners = {x: changed(base, getattr(config, learner_of(x))) for x, base in learners.items()}
        target = targets[setting.name] = Target(setting.source, config.budget or budget, learners)
        selection.check_units(sum(source.learner.policy_layers))
        check_budget(source.budget, source.learner)
        for learner in learners.values():
            check_budget(target.budget, learner)
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    return Plan(name, config, seeds, methods, sources, targets, selection)


def _tuned(setting: str, methods: tuple[str, ...], best: Any) -> dict[str, PPO | DQN]:
    return {x: changed(LEARNERS[learner_of(x)], best["settings"][setting]["methods"][x]["learner"]) for x in methods}


def _from_paper(paper: Paper, method: str) -> PPO | DQN:
    learner = learner_of(method)
    values = paper.tuned.get(method, paper.tuned[learner])
    return changed(getattr(paper, learner), dict(zip(_PAPER_FIELDS[learner], values, strict=True)))
