"""Option sets, and the semi-MDPs that they make of a world."""

from typing import TYPE_CHECKING, Any

from jaxskills.options.checking import check_world
from jaxskills.options.contract import Move, NumberedWorld, OptionSet
from jaxskills.options.executor import Executor
from jaxskills.options.joining import join
from jaxskills.options.kinds import register
from jaxskills.options.sequences import Primitives, macros, random_options
from jaxskills.options.smdp import Outcome, SemiMDP, Situation, Transition, rollout, start_actors
from jaxskills.options.storage import load, load_sources, save
from jaxskills.options.table import Table
from jaxskills.options.tabulation import semi_mdp, tabulate, tabulate_tasks

if TYPE_CHECKING:
    from jaxskills.options.wrapper import WithOptions

__all__ = [
    "Executor",
    "Move",
    "NumberedWorld",
    "OptionSet",
    "Outcome",
    "Primitives",
    "SemiMDP",
    "Situation",
    "Table",
    "Transition",
    "check_world",
    "join",
    "load",
    "load_sources",
    "macros",
    "random_options",
    "register",
    "rollout",
    "save",
    "semi_mdp",
    "start_actors",
    "tabulate",
    "tabulate_tasks",
    "wrap",
]


def wrap(env: Any, options: OptionSet, gamma: float = 0.99) -> "WithOptions":
    """A gymnax environment, with `env`'s params, whose actions are `env`'s and then the options.

    A step runs a whole option and pays its undiscounted reward. An option that cannot start takes
    the one primitive action `action % env.num_actions`. `info` holds the next `mask`, the option's
    `length`, `discount`, `discounted_reward` and `cut_short`, and the `final_mask` that goes with
    `final_observation`. After a reset the mask is `state.mask`.
    """
    from jaxskills.options.wrapper import WithOptions  # gymnax takes seconds to import

    return WithOptions(env, options, gamma)
