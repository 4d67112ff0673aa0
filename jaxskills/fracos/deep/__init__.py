"""FraCOs for frames and other large observations (Cannon and Şimşek 2025, appendix A.10)."""

from jaxskills.fracos.deep.discovery import WarmUp, discover
from jaxskills.fracos.deep.hierarchy import DeepHierarchy
from jaxskills.hyperparameters import PAPER_DEEP_FRACOS, DeepFracos

__all__ = ["PAPER_DEEP_FRACOS", "DeepFracos", "DeepHierarchy", "WarmUp", "discover"]
