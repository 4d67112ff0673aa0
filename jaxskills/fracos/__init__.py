"""Fracture Cluster Options (Cannon and Şimşek, ICLR 2025)."""

from jaxskills.fracos.discovery import discover, discover_from
from jaxskills.fracos.hierarchy import Hierarchy
from jaxskills.hyperparameters import PAPER_FRACOS, Fracos

__all__ = ["PAPER_FRACOS", "Fracos", "Hierarchy", "discover", "discover_from"]
