"""Discover options on solved tasks, and learn new tasks faster with them."""

__version__ = "0.3.0"
