"""The settings of learners and of discovery. Free of JAX, so that `--help` and errors are quick."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Literal

MAX_STEPS = 10**9
MAX_ACTORS = 4096
MAX_OPTIONS_PER_LEVEL = 1000
MAX_DEPTH = 8
MAX_OPTION_LENGTH = 1024
MAX_STRENGTH_CHAIN = 8


def check_range(owner: object, name: str, low: float, high: float = math.inf) -> None:
    """Refuse a field outside [low, high]. Unset fields and traced values pass."""
    value = getattr(owner, name)
    if isinstance(value, Real) and not (low <= float(value) <= high and math.isfinite(value)):
        bounds = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise ValueError(f"{name} must be {bounds}, not {value}")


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

    def __post_init__(self) -> None:
        check_range(self, "actors", 1, MAX_ACTORS)
        check_range(self, "alpha", 1e-6, 1)
        check_range(self, "epsilon", 0, 1)
        check_range(self, "initial_q", -1e9, 1e9)
        check_range(self, "bias", 0, 1e9)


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

    def __post_init__(self) -> None:
        longest = MAX_STRENGTH_CHAIN if self.initiation == "strength" else MAX_OPTION_LENGTH
        check_range(self, "chain_length", 1, longest)
        check_range(self, "options_per_level", 1, MAX_OPTIONS_PER_LEVEL)
        check_range(self, "min_cluster_size", 2)
        for name in ("appearance_weight", "frequency_weight", "entropy_weight", "action_weight"):
            check_range(self, name, 0)
        check_range(self, "min_strength", 1e-6, 1)
        if self.features not in ("relevance", "raw"):
            raise ValueError(f"features must be relevance or raw, not {self.features!r}")
        if self.initiation not in ("nearest", "strength"):
            raise ValueError(f"initiation must be nearest or strength, not {self.initiation!r}")

    def check_depth(self, depth: int) -> None:
        """Refuse a hierarchy whose top options would be too long to tabulate."""
        if not 1 <= depth <= MAX_DEPTH:
            raise ValueError(f"depth must be from 1 to {MAX_DEPTH}, not {depth}")
        if self.chain_length**depth > MAX_OPTION_LENGTH:
            raise ValueError(
                f"chain_length {self.chain_length} at depth {depth} makes options of "
                f"{self.chain_length**depth:,} steps; the limit is {MAX_OPTION_LENGTH:,}"
            )


# Tables 2, 3 and 5 of the FraCOs paper. It gives no initial value for the bias to scale.
PAPER_LEARNER = QLearning(actors=64, alpha=0.1, epsilon=0.1, anneal_alpha=True)
PAPER_FRACOS = Fracos(features="raw", action_weight=1.0, initiation="strength")
