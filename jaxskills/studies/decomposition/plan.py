"""A config with every value settled and checked, before anything is compiled."""

from pathlib import Path
from typing import NamedTuple

from jaxskills.agents.training import check_budget
from jaxskills.dec_options.sources import PATIENCE, SOURCE_LEARNER
from jaxskills.hyperparameters import (
    DCEO,
    DQN,
    PAPER_DEC_OPTIONS,
    PPO,
    Baselines,
    DecOptions,
    EzPPO,
    OptionCritic,
)
from jaxskills.names import family_of, learner_of
from jaxskills.studies import earlier
from jaxskills.studies.config import DecompositionConfig
from jaxskills.studies.decomposition.maps import Maps
from jaxskills.studies.decomposition.study import Paper, Study
from jaxskills.studies.planning import Tuned, changed, study_module

LEARNERS: dict[str, PPO | DQN] = {"ppo": PPO(epochs=10), "dqn": DQN()}
# Methods with more settings than their learner's: the class, and the config's field for them.
_EXTENDED = {
    "ez-greedy": (EzPPO, "ez_greedy"),
    "option-critic": (OptionCritic, "option_critic"),
    "dceo": (DCEO, "dceo"),
}
# A mask can only drop random weights, so it needs more of them.
_MASK_LAYERS = {"default": (64,), "paper": (200,) * 4}
_BYTES_PER_STATE = 10_000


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
    dqn_budget: int  # the paper gives DQN more
    learners: dict[str, PPO | DQN]  # by method

    def budget_of(self, method: str) -> int:
        return self.dqn_budget if learner_of(method) == "dqn" else self.budget


class Plan(NamedTuple):
    name: str
    config: DecompositionConfig
    study: Study
    seeds: range
    methods: tuple[str, ...]
    untuned: tuple[str, ...]  # those that must be tuned before the run
    sources: dict[str, Source]
    targets: dict[str, Target]
    selection: DecOptions
    baselines: Baselines
    earlier: earlier.Earlier

    @property
    def bytes_per_seed(self) -> int:
        """What its largest table takes, with the learner's arrays."""
        world, tasks = self.study.world(), map(self.study.test_task, self.targets)
        return _BYTES_PER_STATE * max(int(world.num_states(task)) for task in tasks)

    @property
    def families(self) -> list[str]:
        """The methods' names without their learner."""
        return list(dict.fromkeys(map(family_of, self.methods)))


def make_plan(name: str, config: DecompositionConfig, *files: Path | None) -> Plan:
    """Settle `config` for the named study. Tuned values in `files` outrank those that ship."""
    study: Study = study_module(name)
    study = Maps(study, config) if config.source or config.target else study
    methods, is_paper = config.chosen_methods(), config.recipe == "paper"
    selection = changed(PAPER_DEC_OPTIONS if is_paper else DecOptions(), config.dec_options)
    tuned = Tuned(name, None if is_paper else name, files, study.POOLED)
    sources, targets = {}, {}
    for setting in map(study.setting, map(str.lower, config.settings or study.SETTINGS)):
        if not is_paper:
            source = Source(SOURCE_LEARNER, setting.source_budget, PATIENCE, config.gamma)
            budgets = setting.budget, setting.budget
        elif paper := setting.paper:
            source = Source(paper.source_learner, paper.source_budget, patience=0, gamma=1.0)
            budgets = paper.budget, paper.dqn_budget
        else:
            raise ValueError(f"the paper has no setting {setting.name}")
        source = sources[setting.source] = source._replace(
            learner=changed(source.learner, config.source_learner),
            budget=config.source_budget or source.budget,
        )
        learners = {}
        for method in methods:
            base = _base(method, setting.paper if is_paper else None)
            learners[method] = changed(
                tuned.learner((setting.name, setting.tuned_as), method, base),
                flags_for(config, method),
            )
        budget, dqn_budget = (config.budget or x for x in budgets)
        target = targets[setting.name] = Target(setting.source, budget, dqn_budget, learners)
        selection.check_units(sum(source.learner.policy_layers))
        check_budget(source.budget, source.learner)
        for method, learner in learners.items():
            check_budget(target.budget_of(method), learner)
    for kind, field in _EXTENDED.values():
        changed(kind(), getattr(config, field))
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    rest = (
        selection,
        changed(Baselines(), config.baselines),
        earlier.load(name, config, study, sources),
    )
    return Plan(
        name, config, study, seeds, methods, tuned.missing(methods), sources, targets, *rest
    )


def flags_for(config: DecompositionConfig, method: str) -> dict[str, object]:
    """The learner settings that the config fixes for a method."""
    own = getattr(config, _EXTENDED[family_of(method)][1]) if family_of(method) in _EXTENDED else {}
    return getattr(config, learner_of(method)) | own


def _base(method: str, paper: Paper | None) -> PPO | DQN:
    """A method's learner before any tuning of ours."""
    learner, family = learner_of(method), family_of(method)
    base = getattr(paper, learner) if paper else LEARNERS[learner]
    if family in _EXTENDED:
        base = _EXTENDED[family][0](**vars(base))
    if family == "modulating-mask":
        layers = _MASK_LAYERS["paper" if paper else "default"]
        base = changed(base, {"policy_layers": layers, "critic_layers": layers})
    return (
        changed(base, paper.tuned.get(method, paper.tuned[f"{learner}/dec-options"]))
        if paper
        else base
    )
