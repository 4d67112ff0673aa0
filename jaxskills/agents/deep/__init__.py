"""PPO for large networks and for worlds on the host, with its loops in Python."""

from jaxskills.agents.deep.acting import Agent, evaluate
from jaxskills.agents.deep.learning import Progress, fresh, train
from jaxskills.hyperparameters import DeepPPO

__all__ = ["Agent", "DeepPPO", "Progress", "evaluate", "fresh", "train"]
