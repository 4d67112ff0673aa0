"""Dec-Options (Alikhasi and Lelis, ICLR 2024): options cut out of policy networks."""

from jaxskills.dec_options.discovery import discover, whole_policies
from jaxskills.dec_options.levin import fewest_decisions, log_loss
from jaxskills.dec_options.network import Network, from_arrays, from_flax, neural_tree
from jaxskills.dec_options.sources import solve
from jaxskills.dec_options.sub_policies import SubPolicies
from jaxskills.dec_options.weights import from_named_arrays, from_stable_baselines, read_policy
from jaxskills.hyperparameters import PAPER_DEC_OPTIONS, DecOptions

__all__ = [
    "PAPER_DEC_OPTIONS",
    "DecOptions",
    "Network",
    "SubPolicies",
    "discover",
    "fewest_decisions",
    "from_arrays",
    "from_flax",
    "from_named_arrays",
    "from_stable_baselines",
    "log_loss",
    "neural_tree",
    "read_policy",
    "solve",
    "whole_policies",
]
