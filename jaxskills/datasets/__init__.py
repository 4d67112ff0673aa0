"""Users' trajectories: recorded from a policy, or read from arrays, `.npz`, CSV or Minari."""

from jaxskills.agents.recording import record
from jaxskills.agents.trajectories import Trajectories, concatenate
from jaxskills.datasets.arrays import from_arrays
from jaxskills.datasets.files import from_minari, read

__all__ = ["Trajectories", "concatenate", "from_arrays", "from_minari", "read", "record"]
