"""What the environments' `step` takes and returns."""

from typing import Any

import gymnasium
import numpy as np

Step = tuple[Any, float, bool, bool, dict[str, Any]]


def checked(action: Any, choices: int, mask: np.ndarray | None) -> int:
    """The action as a number. `mask` is None until the first reset."""
    if mask is None:
        raise gymnasium.error.ResetNeeded("call reset before step")
    if not 0 <= (choice := int(action)) < choices:
        raise ValueError(f"the action is {action}, but actions run from 0 to {choices - 1}")
    return choice
