"""The studies that the command line runs."""
