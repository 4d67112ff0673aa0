"""A config with every value settled and checked, before anything is compiled."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from envs_jax import procgen
from jaxskills import results
from jaxskills.agents.training import check_budget
from jaxskills.fracos.deep.discovery import stage_steps
from jaxskills.hyperparameters import OCPPO, PAPER_DEEP_FRACOS, PPG, Baselines, DeepFracos, DeepPPO
from jaxskills.names import check_name
from jaxskills.studies import report
from jaxskills.studies.config import ArcadeConfig
from jaxskills.studies.planning import Tuned, changed

LEVELS = {"iid": "train", "ood": "test"}  # by the end of a setting's name
POOL = "all games"  # which are tuned as one setting
# The warm-up whose options each method has or imitates.
FAMILIES = {"fracos": "fracos", "fracos-ssr": "fracos", "random-options": "fracos"}
FAMILIES |= {"fracos-paper": "fracos-paper"}


class Recipe(NamedTuple):
    games: tuple[str, ...]
    warmup: int
    budget: int
    gamma: float
    ppo: DeepPPO
    with_options: DeepPPO  # FraCOs' learner, in the warm-up and after it
    ppg: PPG
    oc_ppo: OCPPO
    fracos: DeepFracos


_PPO = DeepPPO()
# Tables 6 to 8 of the paper. Its critics' weight of 0.5 is on half the squared error.
_PAPER: dict[str, Any] = {"ticks": 256, "encoder": "impala", "units": 256, "learning_rate": 5e-4}
_PAPER |= {"clip": 0.1, "clip_value": True, "epochs": 2, "minibatches": 8, "gae_lambda": 0.95}
_PAPER_OC: dict[str, Any] = {"actors": 32, "minibatches": 4, "encoder": "strided", "units": 512}
_PAPER_OC |= {"clip_value": False, "anneal_entropy": True, "max_grad_norm": 0.1}
# Cobbe et al. 2021 in easy mode, as CleanRL has it.
_PAPER_PPG: dict[str, Any] = {"epochs": 1, "clip": 0.2, "anneal": False, "standardise": "rollout"}
_PAPER_PPG |= {"period": 32, "auxiliary_epochs": 6, "auxiliary_batch": 1024}
RECIPES = {
    "default": Recipe(
        ("coinrun",), 8_000_000, 2_000_000, 0.99, _PPO, _PPO, PPG(epochs=1), OCPPO(), DeepFracos()
    ),
    "paper": Recipe(
        procgen.SUITE,
        20_000_000,
        5_000_000,
        0.999,
        DeepPPO(**_PAPER),
        DeepPPO(**_PAPER, anneal_entropy=True),
        PPG(**_PAPER | _PAPER_PPG),
        OCPPO(**_PAPER | _PAPER_OC),
        PAPER_DEEP_FRACOS,
    ),
}


class Target(NamedTuple):
    """One setting: a game, and the levels that it is evaluated on."""

    game: str
    levels: str
    tasks: int  # episodes in each evaluation
    budget: int
    learners: dict[str, DeepPPO]  # by method


class Plan(NamedTuple):
    name: str
    config: ArcadeConfig
    seeds: range
    methods: tuple[str, ...]
    targets: dict[str, Target]
    learners: dict[str, DeepPPO]  # by method, the same in every game
    budget: int
    warmup: int
    gamma: float
    warmup_learner: DeepPPO  # FraCOs'
    discovery: dict[str, DeepFracos]  # by family, for those that some method needs
    untuned: tuple[str, ...] = ()
    study: None = None
    baselines: Baselines = Baselines()

    @property
    def games(self) -> list[str]:
        return list(dict.fromkeys(target.game for target in self.targets.values()))

    def head_start(self, method: str) -> int:
        """The steps that a method trains for before its curve starts, in the same run."""
        return self.warmup * method.endswith("-warm")

    def check_learner(self, method: str, learner: DeepPPO) -> None:
        if self.warmup and isinstance(learner, OCPPO):
            check_budget(self.warmup, learner)
        check_budget(self.budget, learner)
        steps = self.budget + self.head_start(method)
        if isinstance(learner, PPG) and steps < (period := learner.period * learner.least_budget):
            raise ValueError(
                f"{steps:,} steps are below the {period:,} before PPG's first auxiliary phase"
            )

    def success_return(self, game: str) -> float | None:
        """Of an episode worth clustering. None stands for the mean of those recorded."""
        if self.config.success_return is not None or self.config.recipe != "paper":
            return self.config.success_return
        return procgen.GAMES[game].success


def make_plan(name: str, config: ArcadeConfig, *files: Path | None) -> Plan:
    """Settle `config`. Tuned values in `files` outrank the recipe's."""
    recipe, methods = RECIPES[config.recipe], config.chosen_methods()
    settings, tuned = _settings(config, recipe), Tuned(name, None, files)
    budget = config.steps or config.budget or recipe.budget
    warmups = config.warmup_steps, config.source_budget, recipe.warmup
    warmup = next(x for x in warmups if x is not None)
    bases = {
        "flat": (recipe.ppo, {}),
        "ppg": (recipe.ppg, config.ppg),
        "oc-ppo": (recipe.oc_ppo, config.oc_ppo),
        "hoc": (replace(recipe.oc_ppo, options=(5, 5)), config.hoc),
    }
    for base, flags in bases.values():  # refuse bad flags, even of methods that do not run
        changed(base, config.learner | flags)
    learners = {}
    for method in methods:
        base, flags = bases.get(method.removesuffix("-warm"), (recipe.with_options, {}))
        learners[method] = changed(tuned.learner([POOL], method, base), config.learner | flags)
    every = {"fracos": changed(recipe.fracos, config.fracos), "fracos-paper": PAPER_DEEP_FRACOS}
    plan = Plan(
        name,
        config,
        range(config.first_seed, config.first_seed + config.seeds),
        methods,
        {x: Target(*settings[x], config.episodes, budget, learners) for x in settings},
        learners,
        budget,
        warmup,
        recipe.gamma if config.gamma is None else config.gamma,
        changed(recipe.with_options, config.learner),
        {FAMILIES[x]: every[FAMILIES[x]] for x in methods if x in FAMILIES},
    )
    for method, learner in learners.items():
        plan.check_learner(method, learner)
    for discovery in plan.discovery.values():
        stage_steps(warmup, plan.warmup_learner, discovery)
    if config.source_from:
        _check_earlier(plan, Path(config.source_from))
    try:
        procgen.world(plan.games[0])
    except ImportError as error:
        raise ValueError(str(error)) from error
    return plan


def _settings(config: ArcadeConfig, recipe: Recipe) -> dict[str, tuple[str, str]]:
    """Each setting's game and levels. A game's name alone stands for both of its settings."""
    groups, settings = {"suite": procgen.SUITE, "all": tuple(procgen.GAMES)}, {}
    for word in map(str.lower, config.settings or config.games or recipe.games):
        games, _, end = word.partition("-")
        for game in groups.get(games, (games,)):
            if game not in procgen.GAMES:
                raise ValueError(f"unknown game {game!r}; choose from {', '.join(procgen.GAMES)}")
            for kind in [end] if end else LEVELS:
                check_name("setting", f"{game}-{kind}", [f"{game}-{x}" for x in LEVELS])
                settings[f"{game}-{kind}"] = game, LEVELS[kind]
    return settings


def _check_earlier(plan: Plan, run: Path) -> None:
    """Refuse a run that lacks a warm-up, or whose warm-ups are not those that this would make."""
    summary = results.read_summary(run)
    if summary["study"] != plan.name:
        raise ValueError(f"{run} has the study {summary['study']}, and this run has {plan.name}")
    if (then := summary["config"]["warmup"]) != plan.warmup:
        raise ValueError(f"{run} has a warm-up of {then:,} steps, and this run has {plan.warmup:,}")
    if plan.config.fracos or plan.config.success_return is not None:
        raise ValueError(f"the options come from {run}, so no flag of discovery applies")
    for game, family, seed in product(plan.games, plan.discovery, plan.seeds):
        if not report.place(run, game, family, seed).is_dir():
            raise ValueError(f"{run} has no {family} options of {game} for seed {seed}")
