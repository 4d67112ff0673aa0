"""One of our tables as a simpleoptions environment.

Every column is offered as a primitive action, so the peer pays one step for a whole option, as we
do. That is its fastest path: running the options itself would cost it more.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from simpleoptions import BaseEnvironment, OptionAgent, PrimitiveOption

from jaxskills.hyperparameters import QLearning
from jaxskills.options import Table


class TableEnvironment(BaseEnvironment):
    def __init__(self, table: Table) -> None:
        super().__init__()
        self.next_state, self.reward = table.next_state.tolist(), table.outcome.reward.tolist()
        self.columns = [np.flatnonzero(row).tolist() for row in table.available]
        self.start = int(table.start)
        self.goals = set(table.next_state[table.outcome.terminated].tolist())

    def reset(self, state: Any = None) -> int:
        self.current_state = self.start
        return self.start

    def step(self, action: int, state: Any = None) -> tuple[int, float, bool, dict]:
        reward = self.reward[self.current_state][action]
        self.current_state = self.next_state[self.current_state][action]
        return self.current_state, reward, self.current_state in self.goals, {}

    def get_state_space(self) -> set[int]:
        return set(range(len(self.columns)))

    def get_action_space(self) -> set[int]:
        return set().union(*self.columns)

    def get_available_actions(self, state: Any = None) -> list[int]:
        return self.columns[state]

    def is_state_terminal(self, state: Any = None) -> bool:
        return state in self.goals

    def get_initial_states(self) -> list[int]:
        return [self.start]

    def _unused(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    render = seed = close = get_successors = _unused


def prepare(table: Table, learner: QLearning, decisions: int) -> Callable[[], int]:
    """A function that learns `table` from scratch, and returns the number of decisions."""
    env = TableEnvironment(table)
    env.set_options([PrimitiveOption(action, env) for action in env.get_action_space()])

    def learn() -> int:
        agent = OptionAgent(
            env,
            epsilon=learner.epsilon,
            macro_alpha=learner.alpha,
            intra_option_alpha=learner.alpha,
            gamma=float(table.gamma),
            rng=random.Random(0),
        )
        agent.run_agent(num_epochs=1, epoch_length=decisions, verbose_logging=False)
        return decisions

    return learn
