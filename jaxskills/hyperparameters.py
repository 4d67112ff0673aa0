"""The settings of learners and of discovery. Free of JAX, so that `--help` and errors are quick."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Annotated, Any, Literal, get_args, get_origin

MAX_STEPS = 10**9
MAX_ACTORS = 4096
MAX_OPTIONS_PER_LEVEL = 1000
MAX_BATCH = 2**20
MAX_REPLAY = 10**7
MAX_UNITS = 4096
MAX_ENUMERATED_UNITS = 8
MAX_DEPTH = 8
DQN_UPDATES = 16  # between two rollouts, which then share the overhead of acting and sampling
MAX_OPTION_LENGTH = 1024
MAX_STRENGTH_CHAIN = 8
MAX_ACTIONS = 10_000
MAX_DATA_STEPS = 2_000_000
MAX_DATA_NUMBERS = 250_000_000


def check_range(owner: object, name: str, low: float, high: float = math.inf) -> None:
    """Refuse a field outside [low, high]. Unset fields and traced values pass."""
    value = getattr(owner, name)
    if isinstance(value, Real) and not (low <= float(value) <= high and math.isfinite(value)):
        bounds = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise ValueError(f"{name} must be {bounds}, not {value}")


def check_data_size(steps: int, features: int) -> None:
    """Refuse more trajectories than discovery can hold."""
    if steps > MAX_DATA_STEPS or steps * features > MAX_DATA_NUMBERS:
        raise ValueError(
            f"there are {steps:,} steps of {features:,} numbers; the limits are "
            f"{MAX_DATA_STEPS:,} steps and {MAX_DATA_NUMBERS:,} numbers"
        )


@dataclass(frozen=True)
class QLearning:
    """Semi-MDP Q-learning. The defaults suit deterministic worlds; lower `alpha` for others."""

    actors: Annotated[int, "Episodes under way at once; they take turns"] = 1
    alpha: Annotated[float, "The learning rate"] = 1.0
    epsilon: Annotated[float, "The chance of a uniform choice among those available"] = 0.0
    initial_q: Annotated[float, "The first value of every primitive action"] = 1e-4
    bias: Annotated[float, "The top level's options start at bias x initial Q"] = 100.0
    anneal_bias: Annotated[bool, "Lower levels get the bias's square root, cube root.."] = True
    anneal_alpha: Annotated[bool, "Alpha falls linearly to zero over the budget"] = False
    updates: Annotated[
        Literal["choice", "intra-option"],
        "Learn from each choice alone, or also from every step inside an option",
    ] = "choice"

    def __post_init__(self) -> None:
        check_range(self, "actors", 1, MAX_ACTORS)
        check_range(self, "alpha", 1e-6, 1)
        check_range(self, "epsilon", 0, 1)
        check_range(self, "initial_q", -1e9, 1e9)
        check_range(self, "bias", 0, 1e9)
        _check_literals(self)


@dataclass(frozen=True)
class Fracos:
    """How FraCOs turns trajectories into a level of options."""

    chain_length: Annotated[int, "The choices in a fracture"] = 2
    options_per_level: Annotated[int, "How many of a level's clusters become options"] = 20
    min_cluster_size: Annotated[int, "The fewest fractures that HDBSCAN calls a cluster"] = 15
    appearance_weight: Annotated[float, "Usefulness: weight of the share of tasks"] = 1.0
    frequency_weight: Annotated[float, "Usefulness: weight of the share of fractures"] = 1.0
    entropy_weight: Annotated[float, "Usefulness: weight of the entropy of usage"] = 1.0
    features: Annotated[
        Literal["relevance", "raw"], "Whether features are weighted by how they predict actions"
    ] = "relevance"
    action_weight: Annotated[
        float, "The size of each action's one-hot code beside the features"
    ] = 0.3
    initiation: Annotated[
        Literal["nearest", "strength"], "Start a level's nearest option, or all its strong members"
    ] = "nearest"
    min_strength: Annotated[float, "The membership that 'strength' initiation needs"] = 0.99
    relearn: Annotated[
        bool, "Each level learns the source tasks again, and does not rewrite their first episodes"
    ] = False

    def __post_init__(self) -> None:
        longest = MAX_STRENGTH_CHAIN if self.initiation == "strength" else MAX_OPTION_LENGTH
        check_range(self, "chain_length", 1, longest)
        check_range(self, "options_per_level", 1, MAX_OPTIONS_PER_LEVEL)
        check_range(self, "min_cluster_size", 2)
        for name in ("appearance_weight", "frequency_weight", "entropy_weight", "action_weight"):
            check_range(self, name, 0)
        check_range(self, "min_strength", 1e-6, 1)
        _check_literals(self)

    def check_depth(self, depth: int) -> None:
        """Refuse a hierarchy whose top options would be too long to tabulate."""
        _check_depth(self.chain_length, depth)


@dataclass(frozen=True)
class PPO:
    """PPO (Schulman et al. 2017), with separate ReLU networks for the policy and the critic."""

    actors: Annotated[int, "Episodes under way at once"] = 8
    ticks: Annotated[int, "Each actor's decisions, or steps in the executor, per update"] = 32
    epochs: Annotated[int, "Passes over each rollout"] = 4
    minibatches: Annotated[int, "Gradient steps in each pass"] = 2
    policy_layers: Annotated[tuple[int, ...], "The policy's hidden layers"] = (32,)
    critic_layers: Annotated[tuple[int, ...], "The critic's hidden layers"] = (32,)
    learning_rate: Annotated[float, "Adam's"] = 0.01
    anneal: Annotated[bool, "The rate falls linearly to zero over the budget"] = True
    clip: Annotated[float, "How far the ratio of new to old probability may pay off"] = 0.2
    entropy: Annotated[float, "The weight of the entropy bonus"] = 0.05
    output_gain: Annotated[float, "Scales the first weights of the networks' last layers"] = 1.0
    value_weight: Annotated[float, "The weight of the critic's squared error"] = 0.5
    gae_lambda: Annotated[float, "The advantage estimate's decay per decision"] = 0.95
    max_grad_norm: Annotated[float, "Longer gradients are scaled down to this"] = 0.5

    @property
    def least_budget(self) -> int:
        """The primitive steps that the first update needs, at the least."""
        return self.actors * self.ticks

    def __post_init__(self) -> None:
        _check_networks(self, "policy_layers", "critic_layers")
        check_range(self, "output_gain", 0)
        _check_ppo(self)


@dataclass(frozen=True)
class DQN:
    """DQN (Mnih et al. 2015), with a ReLU network and the Huber loss."""

    actors: Annotated[int, "Episodes under way at once"] = 16
    ticks: Annotated[int, "Each actor's decisions, or steps in the executor, per update"] = 1
    batch: Annotated[int, "Replayed decisions in each update"] = 64
    capacity: Annotated[int, "The replay buffer's size"] = 50_000
    warmup: Annotated[int, "Primitive steps before the first update"] = 1000
    target_period: Annotated[int, "Updates between moves of the target network"] = 16
    layers: Annotated[tuple[int, ...], "The hidden layers"] = (64,)
    learning_rate: Annotated[float, "Adam's"] = 0.003
    # At 0, values rise only from rewards. Otherwise the maximum of their first errors feeds itself.
    output_gain: Annotated[float, "Scales the first weights of the network's last layer"] = 0.0
    tau: Annotated[float, "How far the target network moves each time"] = 1.0
    epsilon: Annotated[float, "The chance of a uniform choice, once it has fallen from 1"] = 0.05
    exploration: Annotated[float, "The share of the budget over which that chance falls"] = 0.1
    max_grad_norm: Annotated[float, "Longer gradients are scaled down to this"] = 10.0

    @property
    def least_budget(self) -> int:
        """The primitive steps that the first update needs, at the least."""
        rollout = DQN_UPDATES * self.actors * self.ticks
        return (-(-self.warmup // rollout) + 1) * rollout

    def __post_init__(self) -> None:
        _check_networks(self, "layers")
        check_range(self, "batch", 1, MAX_BATCH)
        check_range(
            self, "capacity", DQN_UPDATES * max(self.batch, self.actors * self.ticks), MAX_REPLAY
        )
        check_range(self, "warmup", 0, MAX_STEPS)
        check_range(self, "target_period", 1, MAX_STEPS)
        for name in ("tau", "epsilon", "exploration", "output_gain"):
            check_range(self, name, 0, 1)


@dataclass(frozen=True)
class EzPPO(PPO):
    """PPO with ez-greedy exploration. Q-learning gives ez-greedy its own `epsilon`."""

    epsilon: Annotated[float, "The chance to start repeating a random action"] = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "epsilon", 0, 1)


@dataclass(frozen=True)
class OptionCritic(DQN):
    """Option-critic, whose `epsilon` is that of its choice among options."""

    options: Annotated[int, "How many options are learned"] = 4
    entropy: Annotated[float, "The weight of their policies' entropy bonus"] = 0.01
    margin: Annotated[float, "Added to an option's advantage, against stopping early"] = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "options", 1, MAX_OPTIONS_PER_LEVEL)
        check_range(self, "entropy", 0)
        check_range(self, "margin", 0)


@dataclass(frozen=True)
class DCEO(DQN):
    """Deep covering eigenoptions."""

    options: Annotated[int, "How many options, each with a dimension of the representation"] = 5
    probability: Annotated[float, "The chance that exploring starts an option"] = 0.9
    duration: Annotated[float, "An option's mean length"] = 10.0
    orthogonality: Annotated[float, "The weight of the representation's penalty"] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "batch", 2, MAX_BATCH)
        check_range(self, "options", 1, MAX_OPTIONS_PER_LEVEL)
        check_range(self, "probability", 0, 1)
        check_range(self, "duration", 1)
        check_range(self, "orthogonality", 0)


@dataclass(frozen=True)
class DeepPPO:
    """PPO with one encoder under the policy and the critic, and rewards scaled as it goes."""

    actors: Annotated[int, "Episodes under way at once"] = 64
    ticks: Annotated[int, "Each actor's primitive steps per update"] = 64
    epochs: Annotated[int, "Passes over each rollout"] = 2
    minibatches: Annotated[int, "Gradient steps in each pass"] = 16
    encoder: Annotated[
        Literal["small", "nature", "impala", "strided", "mlp"], "All but 'mlp' are for frames"
    ] = "small"
    units: Annotated[int, "In the hidden layer above it"] = 128
    precision: Annotated[Literal["float32", "bfloat16"], "Of the encoder's arithmetic"] = "float32"
    learning_rate: Annotated[float, "Adam's"] = 0.001
    anneal: Annotated[bool, "The rate falls linearly to zero over the budget"] = True
    clip: Annotated[float, "How far the ratio of new to old probability may pay off"] = 0.2
    clip_value: Annotated[bool, "And the critic's estimate likewise"] = False
    entropy: Annotated[float, "The weight of the entropy bonus"] = 0.01
    anneal_entropy: Annotated[bool, "It falls linearly to zero over the budget"] = False
    value_weight: Annotated[float, "The weight of the critic's squared error"] = 0.25
    gae_lambda: Annotated[float, "The advantage estimate's decay per decision"] = 0.95
    standardise: Annotated[
        Literal["minibatch", "rollout"], "Where advantages get mean 0 and variance 1"
    ] = "minibatch"
    max_grad_norm: Annotated[float, "Longer gradients are scaled down to this"] = 0.5
    overlap: Annotated[
        bool | None, "Step the world while learning, one update behind (default: on a GPU)"
    ] = None

    @property
    def least_budget(self) -> int:
        """The primitive steps of one update."""
        return self.actors * self.ticks

    def __post_init__(self) -> None:
        _check_networks(self)
        _check_ppo(self)
        check_range(self, "units", 1, MAX_UNITS)
        _check_literals(self)


@dataclass(frozen=True)
class PPG(DeepPPO):
    """Phasic policy gradient (Cobbe et al. 2021)."""

    period: Annotated[int, "Updates between auxiliary phases, whose frames are all kept"] = 8
    auxiliary_epochs: Annotated[int, "Passes over those frames"] = 2
    auxiliary_batch: Annotated[int, "Frames in each of their gradient steps"] = 512
    clone: Annotated[float, "The weight of the policy's divergence from what it was"] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "period", 1, MAX_BATCH // self.least_budget)
        for name in ("auxiliary_epochs", "auxiliary_batch"):
            check_range(self, name, 1, MAX_BATCH)
        check_range(self, "clone", 0)


@dataclass(frozen=True)
class OCPPO(DeepPPO):
    """Option-critic with PPO's updates. With several levels, hierarchical option-critic."""

    options: Annotated[tuple[int, ...], "How many each level chooses among, from the top"] = (25,)
    option_entropy: Annotated[float, "The weight of those choices' entropy bonus"] = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "option_entropy", 0)
        sizes = self.options
        if (
            not 1 <= len(sizes) <= MAX_DEPTH
            or min(sizes) < 1
            or math.prod(sizes) > MAX_OPTIONS_PER_LEVEL
        ):
            raise ValueError(
                f"options must be from 1 to {MAX_DEPTH} positive numbers whose product is at most "
                f"{MAX_OPTIONS_PER_LEVEL:,}, not {sizes}"
            )


@dataclass(frozen=True)
class DeepFracos:
    """How deep FraCOs turns a policy's episodes into a level of options."""

    depth: Annotated[int, "Levels, each after an equal share of the warm-up"] = 2
    chain_length: Annotated[int, "The choices in a fracture"] = 3
    options_per_level: Annotated[int, "How many of a level's clusters become options"] = 25
    appearance_weight: Annotated[float, "Usefulness: weight of the share of episodes"] = 1.0
    frequency_weight: Annotated[float, "Usefulness: weight of the share of fractures"] = 1.0
    entropy_weight: Annotated[float, "Usefulness: weight of the entropy of usage"] = 1.0
    recorded_steps: Annotated[
        int, "The most steps whose frames are kept for a level; they count as warm-up"
    ] = 65_536
    min_episodes: Annotated[int, "The fewest successful episodes that make a level"] = 5
    option_policy: Annotated[
        Literal["frozen", "chain"], "Options run the policy below, or their cluster's own choices"
    ] = "frozen"
    latent: Annotated[
        Literal["policy", "vae"], "The classifier reads that policy's hidden layer, or a VAE"
    ] = "policy"
    gan: Annotated[bool, "Half of its examples come from a GAN for each cluster"] = False
    fitting_steps: Annotated[int, "Gradient steps for each of those networks"] = 1000

    def __post_init__(self) -> None:
        check_range(self, "chain_length", 1, MAX_OPTION_LENGTH)
        check_range(self, "options_per_level", 1, MAX_OPTIONS_PER_LEVEL)
        for name in ("appearance_weight", "frequency_weight", "entropy_weight"):
            check_range(self, name, 0)
        for name in ("recorded_steps", "min_episodes", "fitting_steps"):
            check_range(self, name, 1, MAX_BATCH)
        _check_depth(self.chain_length, self.depth)
        _check_literals(self)


@dataclass(frozen=True)
class Baselines:
    """The baselines that are fixed before a task is learned."""

    repeats: Annotated[int, "How often 'repeat' takes an action"] = 4
    macros: Annotated[int, "How many sequences 'random-macros' has"] = 4
    macro_length: Annotated[int, "And how many actions each"] = 6
    zeta: Annotated[float, "The exponent of the law of ez-greedy's durations"] = 2.0
    graph_options: Annotated[int, "The most options of 'eigenoptions' and 'betweenness'"] = 16

    def __post_init__(self) -> None:
        for name in ("repeats", "macro_length"):
            check_range(self, name, 1, MAX_OPTION_LENGTH)
        for name in ("macros", "graph_options"):
            check_range(self, name, 1, MAX_OPTIONS_PER_LEVEL)
        check_range(self, "zeta", 0, 100)


@dataclass(frozen=True)
class DecOptions:
    """How Dec-Options cuts options out of policies."""

    rule: Annotated[Literal["held-out", "authors"], "How options are selected"] = "held-out"
    candidates: Annotated[
        Literal["auto", "enumerate", "search", "whole"],
        "Which sub-policies are tried; 'auto' enumerates up to 8 hidden units",
    ] = "auto"
    blind: Annotated[bool, "Ignore inputs that no source trajectory varies"] = True
    stretches: Annotated[bool, "Also try fixing the inputs that one stretch does not vary"] = True
    max_options: Annotated[int, "The most options that 'held-out' selects"] = 8
    max_length: Annotated[int, "The most steps that they take"] = 8
    preconditions: Annotated[bool, "Stop short of an action that the sources avoid there"] = True
    surprise: Annotated[bool, "Stop when an input changes that no source trajectory varies"] = True

    def __post_init__(self) -> None:
        check_range(self, "max_options", 1, MAX_OPTIONS_PER_LEVEL)
        check_range(self, "max_length", 2, MAX_OPTION_LENGTH)
        _check_literals(self)

    def check_units(self, units: int) -> None:
        """Refuse to enumerate a network with too many sub-policies."""
        if self.candidates == "enumerate" and units > MAX_ENUMERATED_UNITS:
            raise ValueError(
                f"{units} hidden units are too many to enumerate; the limit is "
                f"{MAX_ENUMERATED_UNITS}, so use the candidates 'search' or 'auto'"
            )


def _check_depth(chain_length: int, depth: int) -> None:
    if not 1 <= depth <= MAX_DEPTH:
        raise ValueError(f"depth must be from 1 to {MAX_DEPTH}, not {depth}")
    if chain_length**depth > MAX_OPTION_LENGTH:
        raise ValueError(
            f"chain_length {chain_length} at depth {depth} makes options of "
            f"{chain_length**depth:,} steps; the limit is {MAX_OPTION_LENGTH:,}"
        )


def _check_ppo(settings: PPO | DeepPPO) -> None:
    for name in ("epochs", "minibatches"):
        check_range(settings, name, 1, MAX_BATCH)
    for name in ("clip", "entropy", "value_weight"):
        check_range(settings, name, 0)
    check_range(settings, "gae_lambda", 0, 1)
    if settings.actors * settings.ticks % settings.minibatches:
        raise ValueError(
            f"{settings.minibatches} minibatches do not divide a rollout of "
            f"{settings.actors} actors and {settings.ticks} ticks"
        )


def _check_literals(settings: Any) -> None:
    for field in fields(settings):
        kind, value = get_args(field.type)[0], getattr(settings, field.name)
        if get_origin(kind) is Literal and value not in get_args(kind):
            raise ValueError(f"{field.name} must be {' or '.join(get_args(kind))}, not {value!r}")


def _check_networks(settings: PPO | DQN | DeepPPO, *layers: str) -> None:
    check_range(settings, "actors", 1, MAX_ACTORS)
    check_range(settings, "ticks", 1, MAX_BATCH // settings.actors)
    check_range(settings, "learning_rate", 1e-12, 1)
    check_range(settings, "max_grad_norm", 1e-12)
    for name in layers:
        sizes = getattr(settings, name)
        if not all(1 <= size <= MAX_UNITS for size in sizes):
            raise ValueError(f"{name} must have from 1 to {MAX_UNITS:,} units each, not {sizes}")


# Tables 2, 3 and 5 of the FraCOs paper. It gives no initial value for the bias to scale.
PAPER_LEARNER = QLearning(actors=64, alpha=0.1, epsilon=0.1, anneal_alpha=True)
PAPER_FRACOS = Fracos(features="raw", action_weight=1.0, initiation="strength", relearn=True)
PAPER_DEEP_FRACOS = DeepFracos(recorded_steps=262_144, latent="vae", gan=True)
PAPER_DEC_OPTIONS = DecOptions(
    rule="authors", blind=False, stretches=False, preconditions=False, surprise=False
)
