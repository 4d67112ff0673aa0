"""The studies that the command line runs."""

from jaxskills.studies.running import run

__all__ = ["run"]
