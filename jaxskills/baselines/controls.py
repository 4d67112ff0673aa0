"""Options that need no discovery."""

import jax
import numpy as np

from jaxskills.hyperparameters import Baselines
from jaxskills.options import OptionSet, Primitives, macros


def repeat(num_actions: int, times: int) -> OptionSet:
    """Each action, taken several times in a row."""
    return macros([[action] * times for action in range(num_actions)], num_actions)


def random_macros(key: jax.Array, num_actions: int, count: int, length: int) -> OptionSet:
    """Sequences drawn once at random (appendix E of the Dec-Options paper)."""
    drawn = jax.random.randint(key, (count, length), 0, num_actions)
    return macros(np.asarray(drawn).tolist(), num_actions)


def named(method: str, key: jax.Array, num_actions: int, settings: Baselines) -> OptionSet:
    """The options of the control with this name. Any other method has none here."""
    if method == "repeat":
        return repeat(num_actions, settings.repeats)
    if method == "random-macros":
        return random_macros(key, num_actions, settings.macros, settings.macro_length)
    return Primitives(num_actions)
